import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { Waits } from '../../src/run/waits.js';

test('a wait is announced again when its cause changes, but not for a new ID alone', async () => {
  await using scope = testScope();
  const announced = [];
  const service = {
    bus: { publish: (_event, { message }) => announced.push(message) },
    log: { warn: () => undefined },
  };
  const waits = new Waits(scope, service, { run: 1, pod: { name: 'web' } }, () => undefined);
  const inSandbox = (digit) => `no network for sandbox ${digit.repeat(64)}`;
  const causes = ['no answer', 'no answer', 'not found', inSandbox('a'), inSandbox('b')];

  for (const cause of causes) waits.beginTry(undefined, 'FailedMount')(new Error(cause));

  expect(announced).toEqual(['no answer', 'not found', inSandbox('a')]);
});
