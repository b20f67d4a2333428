import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startAgent } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

describeWith(['nats-server'], 'the X.509 library', () => {
  test('is loaded to make certificates, and not by an agent that has them', async () => {
    await using scope = testScope();
    const agent = await startAgent(scope, { env: { NODE_DEBUG: 'esm' } });
    const loaded = (name) => agent.process.output().includes(`/chunks/${name}-`);
    expect(loaded('x509')).toBe(true);
    await agent.stop();
    await agent.start();
    expect([loaded('chunk'), loaded('x509')]).toEqual([true, false]);

    // Go compares the bytes, and the authorities that nodes have stored name themselves in UTF-8.
    const pem = readFileSync(join(agent.rootDir, 'caulk/stream-proxy/pki/server.pem'));
    expect(new X509Certificate(pem).raw.includes('\x0c\x0dcaulk-node-ca')).toBe(true);
  });
});
