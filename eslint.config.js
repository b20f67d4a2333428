import js from '@eslint/js';
import nx from '@nx/eslint-plugin';
import { defineConfig } from 'eslint/config';
import typescript from 'typescript-eslint';
import caulk from './tools/lint/index.js';

const LIBS = ['type:published-lib', 'type:private-lib', 'type:proto'];
const SERVICES = [
  'plugin-watcher',
  'device-manager',
  'volume-manager',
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

/** The simulation runs these, so they touch the world only through `Env`. */
const SIMULATED = [
  'apps/{plugin-watcher,device-manager,volume-manager,pod-runner,pod-killer}/src/**',
  'libs/{cri,node,plugin-client,state-file}/src/**',
];

/** From the top down. A folder imports only from itself and from those after it. */
const POD_RUNNER_LAYERS = [
  'sources',
  'eviction',
  'admission',
  'node',
  'run',
  'resources',
  'images',
  'runtime',
  'cri',
  'pod',
];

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
    plugins: { '@nx': nx, caulk },
    rules: {
      'caulk/no-using-in-retry-loop': 'error',
      'caulk/named-wait': 'error',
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
  { files: SIMULATED, rules: { 'caulk/through-env': 'error' } },
  {
    files: ['apps/pod-runner/src/*/**'],
    rules: { 'caulk/layers': ['error', ...POD_RUNNER_LAYERS] },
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
