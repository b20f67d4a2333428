import type { Plugin } from 'esbuild';

/**
 * What dependencies load at their start for features that Caulk never turns on. They are CommonJS,
 * which a bundler cannot trim, and would stay in an agent's memory.
 */
const UNUSED: Record<string, string[]> = {
  // The channelz and ORCA services.
  '@grpc/grpc-js': ['@grpc/proto-loader'],
  // Logins by key, and all of JetStream but the managing of streams and consumers.
  nats: [
    'nkeys.js',
    'bench',
    'service',
    'serviceclient',
    'js-sha256',
    'jsclient',
    'kv',
    'objectstore',
  ],
  // Transports.
  pino: ['thread-stream'],
  'prom-client': ['defaultMetrics', 'cluster', 'pushgateway', 'summary'],
};

/** Puts an empty module in the place of each. */
export const withoutUnusedParts: Plugin = {
  name: 'without-unused-parts',
  setup(build) {
    const namespace = 'unused';
    const filter = new RegExp(`(^|/)(${Object.values(UNUSED).flat().join('|')})$`);
    build.onResolve({ filter }, ({ path, importer }) => {
      const [, owner = ''] = /.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(importer) ?? [];
      const isUnused = UNUSED[owner]?.some((name) => path === name || path.endsWith(`/${name}`));
      return isUnused ? { path, namespace } : undefined;
    });
    build.onLoad({ filter: /./, namespace }, () => ({ contents: '' }));
  },
};
