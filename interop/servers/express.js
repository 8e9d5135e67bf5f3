// A payments API behind express-idempotency, with its default settings.

import { setTimeout } from 'node:timers/promises';

import express from 'express';
import { getSharedIdempotencyService, idempotency } from 'express-idempotency';

const ledger = [];
// In this mode Express does not log each refusal.
const app = express().set('env', 'test').use(express.json());

app.post('/v1/charges', idempotency(), async (request, response) => {
  if (getSharedIdempotencyService().isHit(request)) return;
  const id = `ch_${ledger.length}`;
  ledger.push({ ...request.body, id });
  await setTimeout(200);
  response.status(request.body.source === 'tok_500' ? 500 : 201).json({ id });
});
app.get('/v1/charges', (_, response) => response.json({ data: ledger }));

const server = app.listen(0, '127.0.0.1', () => console.log(server.address().port));
