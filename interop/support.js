// Starts the servers, spoils their answers, and runs onceward's programs.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer, request as forward } from 'node:http';
import { createInterface } from 'node:readline';
import { buffer, text } from 'node:stream/consumers';

/** The Stripe mock accepts any secret that starts like this one. The others read none. */
export const SECRET = 'sk_test_interop_secret';

const COMMANDS = {
  'stripe-stateful-mock': [process.execPath, 'servers/stripe.js'],
  'asgi-idempotency-header': ['.venv/bin/python', 'servers/asgi.py'],
  'express-idempotency': [process.execPath, 'servers/express.js'],
  'django-idempotency-key': ['.venv/bin/python', 'servers/django_app.py'],
};

/** Starts a server on loopback for the length of a test, and returns its origin. */
export async function start(test, name) {
  const [program, script] = COMMANDS[name];
  const server = spawn(program, [script], { cwd: import.meta.dirname, stdio: ['ignore', 'pipe', 'inherit'] });
  test.after(() => server.kill());
  for await (const port of createInterface(server.stdout)) return `http://127.0.0.1:${Number(port)}`;
  throw new Error(`${name} did not start`);
}

/**
 * Starts a gateway before `origin`, which gives the next requests these faults in turn:
 *
 * - `lose answer` waits for the server's answer, and then hangs up;
 * - `hang up` hangs up while the server is still working;
 * - `stall` never answers;
 * - a number replaces the server's answer with that status.
 */
export async function gateway(test, origin, faults) {
  const waiting = [...faults];
  const server = createServer(async (request, response) => {
    const fault = waiting.shift();
    const { method, headers } = request;
    const sent = forward(origin + request.url, { method, headers, agent: false }).end(await buffer(request));
    if (fault === 'hang up') response.destroy();
    const [answer] = await once(sent, 'response');
    const body = await buffer(answer);
    if (fault === undefined) response.writeHead(answer.statusCode, answer.headers).end(body);
    else if (fault === 'lose answer') response.destroy();
    else if (typeof fault === 'number') response.writeHead(fault).end('<h1>Gateway error</h1>');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  test.after(() => server.close().closeAllConnections());
  return { origin: `http://127.0.0.1:${server.address().port}`, unusedFaults: waiting };
}

/** Runs one of the programs that scripts/interop has built. */
export async function run(program, args, input = '') {
  const env = { ...process.env, API_KEY: SECRET };
  const child = spawn(`${process.env.ONCEWARD_BUILD}/${program}`, args, { env });
  child.stdin.end(input);
  const [output, errors, [status]] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')]);
  return { output, errors, status };
}
