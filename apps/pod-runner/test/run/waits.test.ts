import { realEnv } from '@caulk/env/real';
import { expect, test } from 'vitest';
import { Holds } from '../../src/run/waits.js';

test('a wait is announced again when its cause changes, but not for a new ID alone', () => {
  const announced = [];
  const service = {
    env: realEnv,
    bus: { publish: (_event, { message }) => announced.push(message) },
    log: { warn: () => undefined },
  };
  const holds = new Holds(service, { run: 1, pod: { name: 'web' } }, () => undefined);
  const inSandbox = (digit) => `no network for sandbox ${digit.repeat(64)}`;
  const causes = ['no answer', 'no answer', 'not found', inSandbox('a'), inSandbox('b')];

  for (const cause of causes) holds.beginTry(undefined, 'FailedMount')(new Error(cause));

  expect(announced).toEqual(['no answer', 'not found', inSandbox('a')]);
});
