import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { describeWith, REPOSITORY, run, runOk, startNats, tempDir } from '@caulk/tools/lab';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { npm } from './npm.js';

const LIBRARIES = ['scope', 'grpc', 'kube-streams', 'plugin-kit', 'bus'];
const TIMEOUT_MS = 600_000;

const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), 'utf8'));
const manifestOf = (library: string) => readJson(REPOSITORY, 'libs', library, 'package.json');

/** The library, and those of ours that a registry would bring with it. */
function withNeeds(library: string): string[] {
  const { dependencies, peerDependencies } = manifestOf(library);
  const needs = Object.keys({ ...dependencies, ...peerDependencies })
    .filter((name) => name.startsWith('@caulk/'))
    .flatMap((name) => withNeeds(name.slice('@caulk/'.length)));
  return [...new Set([library, ...needs])];
}

describeWith(['nats-server'], 'the packed libraries', () => {
  const suite = testScope();
  let archives: string;
  beforeAll(async () => {
    archives = tempDir(suite);
    await Promise.all(
      LIBRARIES.map((library) =>
        npm(suite, join(REPOSITORY, 'libs', library), 'pack', '--pack-destination', archives),
      ),
    );
  }, TIMEOUT_MS);
  afterAll(() => suite.close());

  async function projectWith(scope: Scope, libraries: string[]): Promise<string> {
    const project = tempDir(scope);
    writeFileSync(join(project, 'package.json'), '{}');
    const files = libraries.map((name) =>
      join(archives, `caulk-${name}-${manifestOf(name).version}.tgz`),
    );
    const { version } = readJson(REPOSITORY, 'node_modules/@types/node/package.json');
    await npm(scope, project, 'install', `@types/node@${version}`, ...files);
    return project;
  }

  test.each(LIBRARIES)(
    "%s installs alone, and its README's example type-checks and runs from import and require",
    { timeout: TIMEOUT_MS },
    async (library) => {
      await using scope = testScope();
      const project = await projectWith(scope, withNeeds(library));
      const installed = join(project, 'node_modules/@caulk', library);
      expect(readdirSync(installed).sort()).toEqual([
        'LICENSE',
        'README.md',
        'dist',
        'package.json',
      ]);
      expect(readFileSync(join(installed, 'LICENSE'))).toEqual(
        readFileSync(`${REPOSITORY}/LICENSE`),
      );

      const readme = readFileSync(join(installed, 'README.md'), 'utf8');
      const [, example, output] = /^```ts\n(.+?)^```$.*?^```text\n(.+?)^```$/ms.exec(readme)!;
      for (const file of ['example.mts', 'example.cts'])
        writeFileSync(join(project, file), example);
      // node16 is the setting that forbids requiring an ES module.
      const flags = '--strict --module node16 --target es2022 --lib es2023 --skipDefaultLibCheck';
      const tsc = join(REPOSITORY, 'node_modules/typescript/lib/tsc.js');
      const env = library === 'bus' ? { NATS_URL: (await startNats(scope)).url } : {};
      const options = { cwd: project, env, timeoutMs: TIMEOUT_MS };
      const args = [tsc, ...flags.split(' '), 'example.mts', 'example.cts'];
      const checked = await run(scope, process.execPath, args, options);
      expect(checked).toMatchObject({ code: 0, stdout: '' });

      for (const file of ['example.mjs', 'example.cjs']) {
        expect(await runOk(scope, process.execPath, [file], options)).toBe(output);
      }
    },
  );

  test('together they hold one copy of each class', { timeout: TIMEOUT_MS }, async () => {
    await using scope = testScope();
    const project = await projectWith(scope, LIBRARIES);
    const script = join(project, 'together.mjs');
    writeFileSync(script, readFileSync(join(import.meta.dirname, 'fixtures/together.mjs')));

    const { names, ...sameness } = JSON.parse(await runOk(scope, process.execPath, [script]));

    expect(sameness).toEqual({ differing: [], testScopeIsAScope: true, pluginsInCensus: true });
    for (const [entry, exported] of Object.entries(names)) {
      expect(exported, entry).toEqual(Object.keys(await import(entry)).sort());
    }
    for (const library of LIBRARIES) {
      expect(existsSync(join(project, 'node_modules/@caulk', library, 'node_modules'))).toBe(false);
    }
  });
});
