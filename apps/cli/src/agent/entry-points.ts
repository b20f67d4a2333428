import type { ServiceName } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import type { Config, Start } from '@caulk/service';

/** Loaded on demand, so that a process holds only the code of the services that it runs. */
const APPS: Record<ServiceName, () => Promise<{ start: Start }>> = {
  'plugin-watcher': () => import('@caulk/plugin-watcher'),
  'device-manager': () => import('@caulk/device-manager'),
  'volume-manager': () => import('@caulk/volume-manager'),
  'pod-runner': () => import('@caulk/pod-runner'),
  'pod-killer': () => import('@caulk/pod-killer'),
  'stream-proxy': () => import('@caulk/stream-proxy'),
  'cluster-link': () => import('@caulk/cluster-link'),
};

export async function startApp(scope: Scope, name: ServiceName, config: Config): Promise<void> {
  const app = await APPS[name]();
  await app.start(scope, config, realEnv);
}
