// `onceward probe` must report what each server is known to do.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { run, start } from './support.js';

const SERVERS = {
  'stripe-stateful-mock': {
    options: ['--form', '--secret-env', 'API_KEY'],
    status: 0,
    lines: [
      /^Repeat +replayed, and marked by the header idempotent-replayed$/m,
      /^Race +8 copies at once ran once, and none was told to wait$/m,
      /^Changed body +refused with 400 idempotency_error$/m,
      /^After a 5xx +the error was kept, and replayed$/m,
    ],
  },
  'asgi-idempotency-header': {
    status: 0,
    lines: [
      /^Repeat +replayed, and marked by the header idempotent-replayed$/m,
      /^Race +8 copies at once ran once, and early ones got 409$/m,
      /^Changed body +answered as a repeat of the first$/m,
      /^After a 5xx +the error was kept, and replayed$/m,
    ],
  },
  'express-idempotency': {
    status: 0,
    lines: [
      /^Repeat +replayed, with no mark$/m,
      /^Race +8 copies at once ran once, and early ones got 409$/m,
      /^Changed body +refused with 417$/m,
      /^After a 5xx +ran again$/m,
    ],
  },
  'django-idempotency-key': {
    status: 1,
    lines: [
      /^Repeat +refused with 409, which names the first write$/m,
      /^Race +8 copies at once ran \d times$/m,
      /^Changed body +ran as a second write$/m,
      /^After a 5xx +ran again$/m,
      /^Retrying here is unsafe/m,
    ],
  },
};

const charge = (source) => JSON.stringify({ amount: 500, currency: 'usd', source });

for (const [name, { options = [], status, lines }] of Object.entries(SERVERS)) {
  test(`the probe recognises ${name}`, { timeout: 60_000 }, async (test) => {
    const url = `${await start(test, name)}/v1/charges`;
    const bodies = ['--body', charge('tok_visa'), '--failing-body', charge('tok_500')];
    const probed = await run('onceward', ['probe', url, '--yes', ...bodies, ...options]);
    test.diagnostic(probed.output);
    assert.equal(probed.status, status, probed.errors);
    for (const line of lines) assert.match(probed.output, line);
  });
}
