import { ApiError } from '@caulk/kube-api';
import { testScope } from '@caulk/scope/testing';
import { afterEach, expect, test, vi } from 'vitest';
import { answerTokens } from '../src/objects/tokens.js';

const HOUR_MS = 3_600_000;

afterEach(() => vi.useRealTimers());

/** Tokens from a server that counts them, and that fails with what is in `faults`. */
function tokenServer(scope) {
  vi.useFakeTimers({ toFake: ['Date'], now: 0 });
  const faults = [];
  let issued = 0;
  let answer;
  const create = async (_call, _path, { spec }) => {
    if (faults.length > 0) throw faults.shift();
    return { spec, status: { token: `token-${++issued}` } };
  };
  const pod = { metadata: { name: 'web', namespace: 'default' }, spec: {} };
  const bus = { handle: (_scope, _request, handler) => (answer = handler) };
  answerTokens({ api: { create }, bus, scope }, { withUid: () => ({ pod, scope }) });
  const askAt = (hours, lifeHours = 10) => {
    vi.setSystemTime(hours * HOUR_MS);
    return answer({ podUid: 'uid', expirationSeconds: lifeHours * 3_600 }, scope);
  };
  return { faults, askAt };
}

test('a token is renewed at four fifths of its life, or after a day', async () => {
  await using scope = testScope();
  const { askAt } = tokenServer(scope);
  expect(await askAt(0)).toEqual({
    token: 'token-1',
    renewAt: 8 * HOUR_MS,
    expiresAt: 10 * HOUR_MS,
  });
  expect(await askAt(7.9)).toMatchObject({ token: 'token-1' });
  expect(await askAt(8)).toMatchObject({ token: 'token-2' });
  expect(await askAt(10, 1_000)).toEqual({
    token: 'token-3',
    renewAt: 34 * HOUR_MS,
    expiresAt: 1_010 * HOUR_MS,
  });
});

test('while renewal fails, the old token serves until it expires', async () => {
  await using scope = testScope();
  const { faults, askAt } = tokenServer(scope);
  await askAt(0);
  faults.push(new Error('down'), new Error('still down'));
  expect(await askAt(9)).toEqual({
    token: 'token-1',
    expiresAt: 10 * HOUR_MS,
    renewAt: 9 * HOUR_MS + 10_000,
  });
  await expect(askAt(10)).rejects.toThrow('still down');
});

test('a refusal by an authorizer that has not seen the pod yet is tried again', async () => {
  await using scope = testScope();
  const { faults, askAt } = tokenServer(scope);
  faults.push(new ApiError(403, 'forbidden'));
  expect(await askAt(0)).toMatchObject({ token: 'token-1' });
});
