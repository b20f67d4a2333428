import { start as deviceManager } from '@caulk/device-manager';
import { start as pluginWatcher } from '@caulk/plugin-watcher';
import { start as podKiller } from '@caulk/pod-killer';
import { start as podRunner } from '@caulk/pod-runner';
import type { Actor } from './actor.js';

/** The real ones. All that the simulation knows of them is `start`. */
export const SERVICES: Actor[] = Object.entries({
  'plugin-watcher': pluginWatcher,
  'device-manager': deviceManager,
  'pod-runner': podRunner,
  'pod-killer': podKiller,
}).map(([name, start]) => ({
  name,
  kind: 'service',
  start: ({ scope }, env, { config }) => start(scope, config, env),
}));
