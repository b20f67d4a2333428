import { testScope } from '@caulk/scope/testing';
import { runOk } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { REPOSITORY } from '../src/repository.js';

// The project's own configuration, without the rules that need types, which are slow.
const LINT = `
import { ESLint } from 'eslint';
const eslint = new ESLint({
  overrideConfig: { languageOptions: { parserOptions: { project: false } } },
  ruleFilter: ({ ruleId }) => ruleId === '@nx/enforce-module-boundaries',
});
const errors = [];
for (const [project, imported] of JSON.parse(process.argv[1])) {
  const text = "export * from '" + imported + "';";
  const [result] = await eslint.lintText(text, { filePath: project + '/src/index.ts' });
  errors.push(result.messages.map(({ message }) => message).join());
}
console.log(JSON.stringify(errors));`;

test('lint refuses an import across a module boundary', { timeout: 120_000 }, async () => {
  await using scope = testScope();
  const options = { cwd: REPOSITORY, timeoutMs: 100_000 };
  // Without Nx's project graph, the rule does nothing.
  await runOk(scope, 'node_modules/.bin/nx', ['show', 'projects'], options);
  const imports = JSON.stringify([
    ['apps/pod-killer', '@caulk/stream-proxy'],
    ['libs/grpc', '@caulk/pod-spec'],
    ['apps/pod-killer', '@caulk/pod-spec'],
  ]);
  const args = ['--input-type=module', '--eval', LINT, imports];
  expect(JSON.parse(await runOk(scope, process.execPath, args, options))).toEqual([
    expect.stringMatching(/"type:app" can only depend|Imports of apps are forbidden/),
    expect.stringContaining('"type:published-lib" can only depend'),
    '',
  ]);
});
