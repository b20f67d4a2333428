import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Readable } from 'node:stream';
import { createSecureContext } from 'node:tls';
import { messageOf, ownSocket, type Scope } from '@caulk/scope';
import { parseDocument } from 'yaml';
import type { ExecConfig } from './exec-config.js';
import { checkToken, type Fields, textOf } from './fields.js';

const TIMEOUT_MS = 60_000;
const MAX_OUTPUT_LENGTH = 1024 * 1024;
const MAX_COMPLAINT_LENGTH = 500;

export interface ExecCredential {
  token: string | undefined;
  cert: string | undefined;
  key: string | undefined;
  /** Milliseconds since 1970, or Infinity. */
  expiresAt: number;
}

/** Runs the plugin once. Errors never quote its output, which holds secrets. */
export async function runExecPlugin(scope: Scope, config: ExecConfig): Promise<ExecCredential> {
  try {
    return credentialIn(await outputOf(scope, config), config.apiVersion);
  } catch (cause) {
    const why = messageOf(cause).replace(/[\s\p{Cc}]+/gu, ' ');
    throw new Error(`the kubeconfig's exec plugin ${config.command} failed: ${why}`, { cause });
  }
}

async function outputOf(parent: Scope, config: ExecConfig): Promise<string> {
  const { command, args, env, installHint = 'install it, or mend the kubeconfig' } = config;
  await using scope = parent.child('process', command);
  scope.throwIfAborted();
  const child = spawn(command, args, {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    // Plugins are often scripts, whose children must end with them.
    detached: true,
  });
  const closed = once(child, 'close') as Promise<[number | null, string | null]>;
  const spare = scope.defer(() => {
    killGroup(child.pid);
    return closed.catch(() => undefined);
  }, 'process');
  const output = startOf(scope, child.stdout, MAX_OUTPUT_LENGTH);
  const complaint = startOf(scope, child.stderr, MAX_COMPLAINT_LENGTH);
  const [code, signal] = await scope.wait(closed, TIMEOUT_MS, 'it').catch((cause: unknown) => {
    if ((cause as NodeJS.ErrnoException).code !== 'ENOENT') throw cause;
    throw new Error(`there is no such program: ${installHint}`, { cause });
  });
  spare();
  if (code === 0) return output();
  throw new Error(`it ended with ${signal ?? `code ${code ?? ''}`} ${complaint()}`.trim());
}

function killGroup(pid: number | undefined): void {
  try {
    if (pid !== undefined) process.kill(-pid, 'SIGKILL');
  } catch {
    // It has ended by itself.
  }
}

function startOf(scope: Scope, stream: Readable, maxLength: number): () => string {
  let text = '';
  ownSocket(scope, stream)
    .setEncoding('utf8')
    .on('data', (chunk: string) => {
      if (text.length < maxLength) text = (text + chunk).slice(0, maxLength);
    });
  return () => text;
}

function credentialIn(output: string, apiVersion: string): ExecCredential {
  const document = parseDocument(output);
  const answer = Object(document.errors.length === 0 && document.toJS()) as Fields;
  if (answer.kind !== 'ExecCredential' || answer.apiVersion !== apiVersion) {
    throw new Error(`its output is not an ExecCredential of ${apiVersion}`);
  }
  const status = Object(answer.status) as Fields;
  const token = textOf(status, 'token')?.trim();
  const cert = textOf(status, 'clientCertificateData');
  const key = textOf(status, 'clientKeyData');
  const expiry = textOf(status, 'expirationTimestamp');
  const expiresAt = expiry === undefined ? Infinity : Date.parse(expiry);
  if (!cert !== !key || !(token ?? cert)) {
    throw new Error('it must give a token, or a client certificate with its key');
  }
  if (Number.isNaN(expiresAt)) throw new Error('its expirationTimestamp is not a time');
  checkToken(token);
  // Throws unless they are a pair.
  if (cert) createSecureContext({ cert, key });
  return { token, cert, key, expiresAt };
}
