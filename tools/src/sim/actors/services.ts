import { start as deviceManager } from '@caulk/device-manager';
import { start as pluginWatcher } from '@caulk/plugin-watcher';
import { start as podKiller } from '@caulk/pod-killer';
import { start as podRunner } from '@caulk/pod-runner';
import { start as volumeManager } from '@caulk/volume-manager';
import type { Actor } from './actor.js';

/** A real one. All that the simulation knows of it is `start`. */
function service(name: string, start: typeof podRunner): Actor {
  return {
    name,
    kind: 'service',
    start: ({ scope }, env, { config }) => start(scope, config, env),
  };
}

export const SERVICES: Actor[] = [
  service('plugin-watcher', pluginWatcher),
  service('device-manager', deviceManager),
  service('pod-runner', podRunner),
  service('pod-killer', podKiller),
];

export const VOLUME_MANAGER = service('volume-manager', volumeManager);
