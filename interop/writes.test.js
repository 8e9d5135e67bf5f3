// Sends writes with the backfill example's default settings, and holds each outcome against the server's own records.

import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { mkdtempDisposable } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { test } from 'node:test';

import { SECRET, gateway, run, start } from './support.js';

/** What each server is called as, and how it differs from the others. */
const SERVERS = {
  'stripe-stateful-mock': {
    provider: 'stripe',
    repeat: 'replayed',
    changedBody: { outcome: 'failed', error: 'key_reused', effect: 'unknown', next_step: 'reconcile' },
    // It fails before it records a charge.
    runsOf500: 0,
  },
  'asgi-idempotency-header': {
    provider: 'generic',
    repeat: 'replayed',
    changedBody: { outcome: 'replayed' },
    runsOf500: 1,
  },
  'express-idempotency': {
    provider: 'generic',
    repeat: 'created',
    changedBody: { outcome: 'failed', error: 'rejected', effect: 'unknown' },
    runsOf500: 1,
  },
};

const LOST_ANSWERS = [['lose answer'], ['hang up'], ['stall'], [502, 503, 504], ['hang up', 'lose answer', 504]];

/** A charge that its description tells from every other. */
function charge(fields) {
  return { amount: 500, currency: 'usd', source: 'tok_visa', description: randomUUID(), ...fields };
}

for (const [name, server] of Object.entries(SERVERS)) {
  test(name, { timeout: 180_000 }, async (suite) => {
    const origin = await start(suite, name);

    /** Sends the lines at once, and returns their results. */
    async function send(lines, through = origin, options = []) {
      const input = lines.map((line) => JSON.stringify({ path: '/charges', ...line })).join('\n');
      const args = ['--provider', server.provider, '--base-url', `${through}/v1`, '--timeout-ms', '3000'];
      const { output, errors, status } = await run('examples/backfill', [...args, ...options], input);
      assert.equal(status, 0, errors);
      const results = output.trim().split('\n').map((line) => JSON.parse(line));
      assert.equal(results.length, lines.length);
      return results;
    }

    /** What the server has recorded of a charge, once for each time that it ran. */
    async function runsOf({ description }) {
      const headers = { authorization: `Bearer ${SECRET}` };
      const ledger = await (await fetch(`${origin}/v1/charges?limit=100`, { headers })).json();
      assert.ok(!ledger.has_more);
      return ledger.data.filter((entry) => entry.description === description);
    }

    async function assertRanOnce(body, results) {
      const runs = await runsOf(body);
      assert.equal(runs.length, 1);
      assert.equal(runs[0].amount, body.amount);
      for (const result of results) assert.equal(result.body?.id, runs[0].id, result.message);
    }

    await suite.test('a write arrives whole', async () => {
      const body = charge({ metadata: { 'a&b=c': 'é +&=[]%', order: 'A-1' } });
      const [result] = await send([{ body }]);
      assert.equal(result.outcome, 'created');
      await assertRanOnce(body, [result]);
      assert.deepEqual((await runsOf(body))[0].metadata, body.metadata);
    });

    for (const faults of LOST_ANSWERS) {
      await suite.test(`a write runs once through: ${faults.join(', ')}`, async (test) => {
        const [body, spoiler] = [charge(), await gateway(test, origin, faults)];
        const [result] = await send([{ body }], spoiler.origin);
        assert.deepEqual(spoiler.unusedFaults, []);
        assert.equal(result.outcome, server.repeat, result.message);
        await assertRanOnce(body, [result]);
      });
    }

    await suite.test('a 500 ends in doubt, and does not run again', async () => {
      const body = charge({ source: 'tok_500' });
      const [result] = await send([{ body }]);
      assert.partialDeepStrictEqual(result, { error: 'rejected', effect: 'unknown', next_step: 'reconcile' });
      assert.equal((await runsOf(body)).length, server.runsOf500);
    });

    await suite.test('concurrent duplicates from two processes run once', async () => {
      const [body, key] = [charge(), randomUUID()];
      const copies = Array(6).fill({ body, key });
      const results = (await Promise.all([send(copies), send(copies)])).flat();
      await assertRanOnce(body, results);
      assert.equal(results.filter((result) => result.outcome !== server.repeat).length, server.repeat === 'replayed' ? 1 : 0);
    });

    await suite.test('a changed body does not run, and is not called created or not applied', async () => {
      const [body, key] = [charge(), randomUUID()];
      const first = await send([{ body, key }]);
      const [changed] = await send([{ body: { ...body, amount: 900 }, key }]);
      assert.partialDeepStrictEqual(changed, server.changedBody);
      await assertRanOnce(body, first);
    });

    await suite.test('the outbox runs a write once, and leaves a 500 for review', async (test) => {
      await using folder = await mkdtempDisposable(`${tmpdir()}/onceward-`);
      const options = ['--outbox', `sqlite://${folder.path}/outbox.db`];
      const [paid, failed] = [charge(), charge({ source: 'tok_500' })].map((body) => ({ body, key: randomUUID() }));
      const spoiler = await gateway(test, origin, ['lose answer', 502]);
      const results = [...(await send([paid], spoiler.origin, options)), ...(await send([paid], origin, options))];
      assert.deepEqual(spoiler.unusedFaults, []);
      await assertRanOnce(paid.body, results);

      for (const _ of ['first run', 'second run']) {
        const [result] = await send([failed], origin, options);
        assert.partialDeepStrictEqual(result, { error: 'needs_review', effect: 'unknown', next_step: 'reconcile' });
      }
      assert.equal((await runsOf(failed.body)).length, server.runsOf500);
    });

    if (server.provider !== 'stripe') return;

    await suite.test('a declined card is not applied, even if its answer is lost', async (test) => {
      for (const faults of [[], ['lose answer']]) {
        const body = charge({ source: 'tok_chargeDeclined' });
        const [result] = await send([{ body }], (await gateway(test, origin, faults)).origin);
        assert.partialDeepStrictEqual(result, { code: 'card_declined', effect: 'not_applied', next_step: 'fix_request' });
        assert.deepEqual((await runsOf(body)).map((run) => run.status), ['failed']);
      }
    });
  });
}
