import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { testScope } from '@caulk/scope/testing';
import { completeConfig } from '@caulk/service';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { readCredentialProviders } from '../src/credential-providers.js';

const SAMPLE = readFileSync(
  join(import.meta.dirname, 'fixtures/credential-providers.yaml'),
  'utf8',
);

async function read(files) {
  await using scope = testScope();
  const directory = tempDir(scope);
  for (const name of ['cloud', 'second']) writeFileSync(join(directory, name), '', { mode: 0o755 });
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  const paths = {
    imageCredentialProviderConfig: directory,
    imageCredentialProviderBinDir: directory,
  };
  return await readCredentialProviders(realEnv.disk, completeConfig(paths));
}

test("a directory's files are read in the order of their names, however they were saved", async () => {
  const windows = Buffer.from(`\uFEFF${SAMPLE.replaceAll('\n', '\r\n')}`, 'utf16le');
  const files = {
    '2.yml': SAMPLE.replace('cloud', 'second'),
    '1.yaml': windows,
    '1.yaml.bak': '[',
  };
  expect(await read(files)).toMatchObject([
    {
      name: 'cloud',
      defaultCacheDuration: 12 * 3_600_000,
      env: [{ name: 'KEY', value: 'hunter2' }],
    },
    { name: 'second' },
  ]);
  await expect(read({ ...files, '3.json': SAMPLE })).rejects.toThrow('cloud is there twice');
  await expect(read({})).rejects.toThrow('has no provider');
});

test.each([
  ['name: cloud', 'name: ../cloud', 'a.yaml:4: providers[0].name must be the name of a program'],
  ['name: cloud', 'name: absent', 'has no program'],
  ['name: cloud', 'name: a.yaml', 'chmod +x'],
  ['matchImages', 'matchImage', 'did you mean matchImages?'],
  [/["']/g, '', 'put a value that begins with "*" in quotes'],
  [':5000', ':*', 'a.yaml:8: providers[0].matchImages[1] must be HOST'],
  ['12h', '12', 'a.yaml:9: providers[0].defaultCacheDuration must be a duration'],
  ['value: hunter2', 'value: [hunter2]', 'providers[0].env[0].value must be text'],
  ['value: hunter2', 'hunter2: x', 'a.yaml:14: this field is not known here'],
  ['value: hunter2', 'value: hunter2: x', 'a.yaml:14: it is not YAML'],
  [
    'kubelet.k8s.io/v1',
    'kubelet.k8s.io/v1beta1',
    "tokenAttributes needs the provider's apiVersion",
  ],
  ['Account: true', 'Account: false', 'must have requireServiceAccount: true'],
  ['cacheType: Token', '', 'cacheType must be one of ServiceAccount, Token'],
  ['kind: Cred', 'kind: Kred', 'it needs "kind: CredentialProviderConfig"'],
])('%s as "%s" is refused with its cause, and no value is quoted', async (from, to, cause) => {
  const { message } = await read({ 'a.yaml': SAMPLE.replace(from, to) }).catch((error) => error);
  expect(message).toContain(cause);
  expect(message).not.toContain('hunter2');
});
