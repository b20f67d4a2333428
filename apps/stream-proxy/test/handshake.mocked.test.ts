import { once } from 'node:events';
import { connect } from 'node:tls';
import { ownSocket } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describeWith } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { startProxy } from './proxy.js';

describeWith(['nats-server'], 'a TLS handshake', () => {
  test('prefers AES-128, still takes AES-256, and resumes no session', async () => {
    await using scope = testScope();
    const { access } = await startProxy(scope);
    const { hostname: host, port } = new URL(access.server);
    const dial = (options) =>
      ownSocket(scope, connect({ host, port: Number(port), ca: access.authority, ...options }));

    const first = dial().resume();
    const [session] = await once(first, 'session');
    expect(first.getCipher().name).toBe('TLS_AES_128_GCM_SHA256');

    const again = dial({ session });
    await once(again, 'secureConnect');
    expect(again.isSessionReused()).toBe(false);

    const strict = dial({ ciphers: 'TLS_AES_256_GCM_SHA384' });
    await once(strict, 'secureConnect');
    expect(strict.getCipher().name).toBe('TLS_AES_256_GCM_SHA384');
  });
});
