import { createSecureContext } from 'node:tls';
import { hasCode } from '@caulk/env';
import { realEnv } from '@caulk/env/real';
import { messageOf, type Scope } from '@caulk/scope';
import { parseDocument } from 'yaml';
import type { ExecConfig } from './exec-config.js';
import { checkToken, type Fields, textOf } from './fields.js';

const TIMEOUT_MS = 60_000;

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

async function outputOf(scope: Scope, config: ExecConfig): Promise<string> {
  const { command, args, env, installHint = 'install it, or mend the kubeconfig' } = config;
  const call = { program: command, args, variables: env, input: '', timeoutMs: TIMEOUT_MS };
  try {
    return String(await realEnv.execPlugin(scope, { ...call, quotesComplaint: true }));
  } catch (cause) {
    if (!hasCode(cause, 'ENOENT')) throw cause;
    throw new Error(`there is no such program: ${installHint}`, { cause });
  }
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
