import { X509Certificate } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startAgent, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

describeWith(['nats-server'], 'the X.509 library', () => {
  test('is not loaded into the agent, even as that makes its certificates', async () => {
    await using scope = testScope();
    const reports = tempDir(scope);
    const agent = await startAgent(scope, { env: { NODE_V8_COVERAGE: reports } });
    await agent.stop();
    const report = readdirSync(reports).find((name) => name.includes(`-${agent.pid}-`));
    const scripts = JSON.parse(readFileSync(join(reports, report), 'utf8')).result.map(
      ({ url }) => url,
    );
    expect(scripts).toContainEqual(expect.stringContaining('/chunks/signer-'));
    expect(scripts).not.toContainEqual(expect.stringContaining('/chunks/x509-'));

    // Go compares the bytes, and the authorities that nodes have stored name themselves in UTF-8.
    const pem = readFileSync(join(agent.rootDir, 'caulk/stream-proxy/pki/server.pem'));
    expect(new X509Certificate(pem).raw.includes('\x0c\x0dcaulk-node-ca')).toBe(true);
  });
});
