import js from '@eslint/js';
import nx from '@nx/eslint-plugin';
import { defineConfig } from 'eslint/config';
import typescript from 'typescript-eslint';

const LIBS = ['type:published-lib', 'type:private-lib', 'type:proto'];
const SERVICES = [
  'plugin-watcher',
  'device-manager',
  'pod-runner',
  'pod-killer',
  'stream-proxy',
  'cluster-link',
];

const onlyBusImportsNats = { name: 'nats', message: 'Use @caulk/bus.' };
const onlyUpAndRunImportApps = SERVICES.map((service) => ({
  name: `@caulk/${service}`,
  message: 'Only `caulk up` and `caulk run` may import an app. Ask it over the bus.',
}));

/**
 * For Node 20, esbuild (and so tsx) keeps the error of a `using` block in a variable that it never
 * clears. In a loop that catches the error, every later pass then throws it again.
 */
const noUsingInRetryLoop = {
  create: (context) => ({
    'VariableDeclaration[kind=/using$/]'(declaration) {
      let caught = false;
      for (let node = declaration; node && !/Function/.test(node.type); node = node.parent) {
        caught ||= node.type === 'TryStatement';
        if (caught && /^(For|While|DoWhile)/.test(node.type)) {
          const message = 'Move this `using` into a function: in a loop, its error would stick.';
          return context.report({ node: declaration, message });
        }
      }
    },
  }),
};

export default defineConfig(
  { ignores: ['**/dist/', '**/fixtures/', 'proto/gen/', '.nx/', '.programs/'] },
  js.configs.recommended,
  { files: ['**/*.ts'], extends: [typescript.configs.recommended] },
  {
    files: ['{apps,libs}/*/src/**/*.ts', 'tools/src/**/*.ts'],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: {
      parserOptions: { project: './tsconfig.json', tsconfigRootDir: import.meta.dirname },
    },
    plugins: { '@nx': nx, caulk: { rules: { 'no-using-in-retry-loop': noUsingInRetryLoop } } },
    rules: {
      'caulk/no-using-in-retry-loop': 'error',
      '@nx/enforce-module-boundaries': [
        'error',
        {
          // Commands load heavy libs on demand, and import their types statically.
          checkDynamicDependenciesExceptions: ['@caulk/.*'],
          depConstraints: [
            // A published lib inlines the generated wire types when it is built.
            {
              sourceTag: 'type:published-lib',
              onlyDependOnLibsWithTags: ['type:published-lib', 'type:proto'],
            },
            { sourceTag: 'type:private-lib', onlyDependOnLibsWithTags: LIBS },
            { sourceTag: 'type:app', onlyDependOnLibsWithTags: LIBS },
            { sourceTag: 'type:cli', onlyDependOnLibsWithTags: [...LIBS, 'type:app'] },
            { sourceTag: 'type:tooling', onlyDependOnLibsWithTags: LIBS },
          ],
        },
      ],
      '@typescript-eslint/consistent-type-imports': ['error', { fixStyle: 'inline-type-imports' }],
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-confusing-void-expression': [
        'error',
        { ignoreArrowShorthand: true, ignoreVoidReturningFunctions: true },
      ],
      '@typescript-eslint/no-unnecessary-condition': [
        'error',
        { allowConstantLoopConditions: true },
      ],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      // Without the await, a scope held by `await using` closes under the running call.
      '@typescript-eslint/return-await': ['error', 'error-handling-correctness-only'],
      'no-restricted-imports': [
        'error',
        { paths: [onlyBusImportsNats, ...onlyUpAndRunImportApps] },
      ],
      'no-restricted-globals': [
        'error',
        { name: 'setTimeout', message: 'Use scope.after or scope.sleep, so that it has an owner.' },
        { name: 'setInterval', message: 'Use scope.every, so that it has an owner.' },
      ],
    },
  },
  {
    files: ['**/*.ts'],
    rules: {
      '@typescript-eslint/no-unused-vars': [
        'error',
        {
          argsIgnorePattern: '^_',
          varsIgnorePattern: '^_',
          ignoreRestSiblings: true,
          ignoreUsingDeclarations: true,
        },
      ],
    },
  },
  { files: ['libs/scope/src/**'], rules: { 'no-restricted-globals': 'off' } },
  {
    files: ['libs/bus/src/**'],
    rules: { 'no-restricted-imports': ['error', { paths: onlyUpAndRunImportApps }] },
  },
  {
    files: ['tools/src/sim/actors/services.ts'],
    rules: { '@nx/enforce-module-boundaries': 'off', 'no-restricted-imports': 'off' },
  },
  {
    files: ['apps/cli/src/agent/entry-points.ts'],
    rules: { 'no-restricted-imports': ['error', { paths: [onlyBusImportsNats] }] },
  },
);
