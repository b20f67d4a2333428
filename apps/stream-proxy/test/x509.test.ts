import { X509Certificate } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { describeWith, startAgent, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

describeWith(['nats-server'], 'the X.509 library', () => {
  test('is loaded to make certificates, and not by an agent that has them', async () => {
    await using scope = testScope();
    const reports = tempDir(scope);
    const agent = await startAgent(scope, { env: { NODE_V8_COVERAGE: reports } });
    const scriptsLoaded = async () => {
      await agent.stop();
      const report = readdirSync(reports).find((name) => name.includes(`-${agent.pid}-`));
      return JSON.parse(readFileSync(join(reports, report), 'utf8')).result.map(({ url }) => url);
    };
    const library = expect.stringContaining('/chunks/x509-');
    expect(await scriptsLoaded()).toContainEqual(library);
    await agent.start();
    expect(await scriptsLoaded()).not.toContainEqual(library);

    // Go compares the bytes, and the authorities that nodes have stored name themselves in UTF-8.
    const pem = readFileSync(join(agent.rootDir, 'caulk/stream-proxy/pki/server.pem'));
    expect(new X509Certificate(pem).raw.includes('\x0c\x0dcaulk-node-ca')).toBe(true);
  });
});
