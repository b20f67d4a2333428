import { testScope } from '@caulk/scope/testing';
import { runOk } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { REPOSITORY } from '../src/repository.js';

// The project's own configuration, without the rules that need types, which are slow.
const LINT = `
import { ESLint } from 'eslint';
const eslint = new ESLint({
  overrideConfig: { languageOptions: { parserOptions: { project: false } } },
  ruleFilter: ({ ruleId }) => /^(@nx|caulk)/.test(ruleId),
});
const errors = [];
for (const [filePath, text] of JSON.parse(process.argv[1])) {
  const [result] = await eslint.lintText(text, { filePath });
  errors.push(result.messages.map(({ message }) => message).join());
}
console.log(JSON.stringify(errors));`;

test(
  'lint refuses an import across a boundary, and a way around Env',
  { timeout: 120_000 },
  async () => {
    await using scope = testScope();
    const options = { cwd: REPOSITORY, timeoutMs: 100_000 };
    // Without Nx's project graph, the rule does nothing.
    await runOk(scope, 'node_modules/.bin/nx', ['show', 'projects'], options);
    const imports = (module) => `export * from '${module}';`;
    const killer = 'apps/pod-killer/src/index.ts';
    const run = 'apps/pod-runner/src/run/plan.ts';
    const cases = [
      [
        killer,
        imports('@caulk/stream-proxy'),
        /"type:app" can only depend|Imports of apps are forbidden/,
      ],
      [
        'libs/grpc/src/index.ts',
        imports('@caulk/pod-spec'),
        /"type:published-lib" can only depend/,
      ],
      [killer, imports('@caulk/pod-spec'), /^$/],
      [run, imports('../admission/admit.js'), /imports run down/],
      [run, imports('../index.js'), /imports run down/],
      [run, imports('../resources/index.js'), /^$/],
      [killer, imports('node:fs/promises'), /through Env/],
      [killer, "void import('node:dns');", /through Env/],
      [killer, "import { connect } from '@caulk/grpc';", /through Env/],
      [run, 'Date.now();', /through Env/],
      [run, 'new Date();', /through Env/],
      [run, 'new Date(0);', /^$/],
      [run, 'scope.wait(promise, Infinity);', /NO_DEADLINE/],
    ];
    const args = ['--input-type=module', '--eval', LINT, JSON.stringify(cases)];
    expect(JSON.parse(await runOk(scope, process.execPath, args, options))).toEqual(
      cases.map(([, , complaint]) => expect.stringMatching(complaint)),
    );
  },
);
