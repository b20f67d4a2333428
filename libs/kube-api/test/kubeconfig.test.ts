import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { ownServer } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { runOk, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { KubeClient, readKubeconfig } from '../src/index.js';
import { selfSigned, writeKubeconfig } from './server.js';

test('an authority that is an intermediate is trusted, and its sibling is not', async () => {
  await using scope = testScope();
  const directory = tempDir(scope);
  const issue = (name, issuer, extension) => {
    const args = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=${name}
      -CA ${issuer}.crt -CAkey ${issuer}.key -addext ${extension} -keyout ${name}.key -out ${name}.crt`;
    return runOk(scope, 'openssl', args.split(/\s+/), { cwd: directory });
  };
  await selfSigned(scope, directory, 'root');
  for (const name of ['cluster', 'sibling']) await issue(name, 'root', 'basicConstraints=CA:TRUE');
  await issue('server', 'cluster', 'subjectAltName=IP:127.0.0.1');
  const [cert, key] = ['crt', 'key'].map((type) => readFileSync(join(directory, `server.${type}`)));
  const server = createServer({ cert, key }, (_, response) => response.end('{"trusted":true}'));
  await once(ownServer(scope, server).listen(0, '127.0.0.1'), 'listening');
  const askWith = (authority) => {
    const cluster = {
      server: `https://127.0.0.1:${server.address().port}`,
      'certificate-authority': `${authority}.crt`,
    };
    const path = writeKubeconfig(join(directory, authority), cluster, {});
    return new KubeClient(scope, () => readKubeconfig(path)).get(scope, '/');
  };
  expect(await askWith('cluster')).toEqual({ trusted: true });
  await expect(askWith('sibling')).rejects.toThrow('certificate');
});

test('a kubeconfig from PowerShell or with no indentation reads the same, and a pasted one names its damage', async () => {
  await using scope = testScope();
  const path = writeKubeconfig(
    join(tempDir(scope), 'config'),
    { server: 'https://a' },
    { token: 't' },
  );
  const [clean, text] = [await readKubeconfig(path), readFileSync(path, 'utf8')];
  writeFileSync(path, Buffer.from(`\ufeff${text}\r\n`, 'utf16le'));
  expect(await readKubeconfig(path)).toEqual(clean);
  const fields = Object.entries(JSON.parse(text));
  const unindented = (value) => JSON.stringify(value, null, 1).replace(/^ +/gm, '');
  const lines = fields.map(([name, value]) => `${name}: ${unindented(value)}\n`);
  writeFileSync(path, `${lines.join('')}---\n`);
  expect(await readKubeconfig(path)).toEqual(clean);
  writeFileSync(path, `\`\`\`json\n${text}\n\`\`\`\n`);
  await expect(readKubeconfig(path)).rejects.toThrow(/line 1 of .* has a Markdown fence/);
});
