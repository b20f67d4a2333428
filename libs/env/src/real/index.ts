import { randomInt } from 'node:crypto';
import { cpus, homedir, networkInterfaces, totalmem } from 'node:os';
import { natsTransport } from '@caulk/bus';
import { connect, serve, socketAnswers, socketIncarnation } from '@caulk/grpc';
import { systemClock } from '@caulk/scope';
import type { Env } from '../env.js';
import { disk } from './disk.js';
import { execPlugin } from './exec-plugin.js';
import { holdProgram, runProgram } from './programs.js';

export const realEnv: Env = {
  clock: systemClock,
  random: { integer: (limit) => randomInt(limit) },
  disk,
  programs: { run: runProgram, hold: holdProgram },
  execPlugin,
  sockets: { connect, serve, answers: socketAnswers, incarnation: socketIncarnation },
  transport: natsTransport,
  machine: {
    cpuCount: () => cpus().length,
    memoryBytes: totalmem,
    interfaces: () =>
      new Map(
        Object.entries(networkInterfaces()).map(([name, all = []]) => [
          name,
          all.map(({ address }) => address),
        ]),
      ),
    homeDirectory: homedir,
  },
};
