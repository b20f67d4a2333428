import type { Env, Sockets } from '@caulk/env';
import { diskOf } from './disk.js';
import { listenerAt, SimulatedChannel } from './grpc-channel.js';
import { type Method, serve } from './grpc-server.js';
import type { LogLine } from './kernel.js';
import { MACHINE } from './machine.js';
import type { Process } from './process.js';
import { programsOf } from './programs.js';

const LONG_ID = /\b([0-9a-f]{6})[0-9a-f]{58}\b/g;

/** The door of one process, for one life. */
export function envOf(process: Process): Env {
  const { random, broker } = process.kernel;
  return {
    clock: process.clock,
    random,
    disk: diskOf(process),
    programs: programsOf(process),
    execPlugin: (_scope, { program }) => Promise.reject(new Error(`${program} is not simulated`)),
    sockets: socketsOf(process),
    transport: broker.transportOf(process),
    machine: MACHINE,
    log: (line) => log(process, JSON.parse(line) as LogLine),
  };
}

function socketsOf(process: Process): Sockets {
  return {
    connect(scope, clientClass, address, options = {}) {
      const { service } = clientClass as unknown as { service: Record<string, Method> };
      return new SimulatedChannel(process, scope, service, address, options) as never;
    },
    serve: (scope, address, implementations) => serve(process, scope, address, implementations),
    async answers(scope, path) {
      await scope.sleep(0);
      return listenerAt(process, path) !== undefined;
    },
    incarnation(path) {
      const inode = process.kernel.files.find(path);
      return inode?.kind === 'socket' ? String(inode.number) : undefined;
    },
  };
}

function log({ alive, name, kernel }: Process, line: LogLine): void {
  if (!alive) return;
  // Its time is the real one, and a stack names real files.
  const { level, msg = '', time, service, err, ...fields } = line;
  const more = Object.keys(fields).length > 0 ? ` ${JSON.stringify(fields)}` : '';
  kernel.trace.note(name, `${level}: ${msg}${more}`.replace(LONG_ID, '$1'));
  kernel.events.emit('log', line);
}
