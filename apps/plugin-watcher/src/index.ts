import { join } from 'node:path';
import { socketsSnapshot } from '@caulk/contracts';
import type { Env } from '@caulk/env';
import { Gate, type Scope } from '@caulk/scope';
import {
  type Config,
  Gauge,
  makeOnceThereIsRoom,
  type Service,
  startService,
} from '@caulk/service';
import { createHandlers } from './handlers.js';
import { watchSocketTree } from './socket-tree.js';
import { Sockets } from './sockets.js';

/** So that a thousand handshakes do not make each other miss their deadlines. */
const HANDSHAKES_AT_ONCE = 16;
/** However many sockets change, followers read the snapshot no more often than this. */
const HINT_SPACING_MS = 50;

export function start(scope: Scope, config: Config, env: Env): Promise<void> {
  return startService(scope, 'plugin-watcher', config, env, setUp);
}

async function setUp(service: Service): Promise<void> {
  const { scope, config, env, bus } = service;
  // No request is read before the first await, so none sees the time before the first scan.
  const shared = bus.share(scope, socketsSnapshot, () => ({ sockets: sockets.views() }), {
    hintDelayMs: () => HINT_SPACING_MS,
  });
  const sockets: Sockets = new Sockets(scope, {
    service,
    handlers: createHandlers(service),
    gate: new Gate(HANDSHAKES_AT_ONCE),
    changed: shared.changed,
  });
  bus.onReturn(scope, 'device-manager', () => {
    for (const plugin of sockets.plugins()) plugin.peerReturned();
  });
  addGauge(service, sockets);
  const directory = join(config.rootDir, 'plugins_registry');
  let treeProblems = (): string[] => [];
  await makeOnceThereIsRoom(service, directory, () => {
    treeProblems = watchSocketTree(scope, env, directory, {
      rescanPeriodMs: config.pluginRescanPeriodMs,
      onSocket: (socket, incarnation) => sockets.set(socket, incarnation),
    });
  });
  service.addProblems(scope, () => [
    ...treeProblems(),
    ...sockets.views().flatMap(({ socket, lastError }) => {
      return lastError === undefined ? [] : [`the plugin at ${socket}: ${lastError}`];
    }),
  ]);
}

function addGauge({ metrics }: Service, sockets: Sockets): void {
  new Gauge({
    name: 'plugin_manager_total_plugins',
    help: 'Plugin sockets that were found (desired) and that are registered (actual).',
    labelNames: ['socket_path', 'state'],
    registers: [metrics],
    collect() {
      this.reset();
      for (const { socket: socket_path, state } of sockets.views()) {
        this.set({ socket_path, state: 'desired_state_of_world' }, 1);
        if (state === 'registered') this.set({ socket_path, state: 'actual_state_of_world' }, 1);
      }
    },
  });
}
