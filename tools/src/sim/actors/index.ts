import type { Actor } from './actor.js';
import { DEVICE_PLUGINS } from './device-plugin.js';
import { serveRuntime } from './runtime/index.js';
import { SERVICES } from './services.js';

const containerd: Actor = {
  name: 'containerd',
  kind: 'runtime',
  start: (process, _env, { runtime, config }) =>
    serveRuntime(process, runtime, config.containerRuntimeEndpoint),
};

export const ACTORS: Actor[] = [containerd, ...DEVICE_PLUGINS, ...SERVICES];
