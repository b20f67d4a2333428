import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { messageOf, type Scope } from '@caulk/scope';
import type { Config } from './settings/index.js';

const KUBELET_OOM_SCORE_ADJ = -999;
const CGROUPS = '/sys/fs/cgroup';
/** Under v1, those in which a reservation has its limits. */
const CONTROLLERS = ['cpu', 'cpuacct', 'memory', 'pids'];

function setOomScore(score: number): void {
  const file = '/proc/self/oom_score_adj';
  if (Number(readFileSync(file, 'utf8')) !== score) writeFileSync(file, String(score));
}

/** Node has raised the soft limit to the hard one, and has no call for more. */
async function raiseOpenFiles(scope: Scope, wanted: number): Promise<void> {
  const [, limit] = /^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8')) ?? [];
  if (limit === undefined || Number(limit) >= wanted) return;
  await realEnv.programs.run(scope, 'prlimit', [`--pid=${process.pid}`, `--nofile=${wanted}`]);
}

function joinCgroup({ hostRoot }: Config, name: string): void {
  const wanted = resolve('/', name);
  const isV2 = existsSync(join(CGROUPS, 'cgroup.controllers'));
  const lines = [...readFileSync('/proc/self/cgroup', 'utf8').matchAll(/^\d+:([^:]*):(.*)$/gm)];
  const trees = lines
    .filter(([, tree = '']) =>
      isV2 ? tree === '' : tree.split(',').some((each) => CONTROLLERS.includes(each)),
    )
    .filter(([, , own]) => own !== wanted)
    .map(([, tree = '']) => tree);
  if (trees.length === 0) return;
  if (hostRoot !== '/') throw new Error('the agent runs in a container');
  // systemd would take the agent for a leftover of that service, and kill it at the next stop.
  if (wanted.endsWith('.service') && !lines.some(([, , own]) => own === wanted)) {
    throw new Error(`${wanted} is the cgroup of a service that the agent does not run as`);
  }
  for (const directory of trees.map((tree) => join(CGROUPS, tree, wanted))) {
    mkdirSync(directory, { recursive: true });
    writeFileSync(join(directory, 'cgroup.procs'), String(process.pid));
  }
}

/** What the kubelet does to itself. It comes before any child starts, so that they inherit it. */
export async function settleOwnProcess(scope: Scope, config: Config): Promise<string[]> {
  const { oomScoreAdj, maxOpenFiles, kubeletCgroups, kubeconfig } = config;
  const warnings: string[] = [];
  const attempt = async (name: string, mend: string, act: () => unknown): Promise<void> => {
    try {
      await act();
    } catch (error) {
      scope.throwIfAborted();
      // A default that cannot be had, as in a container, is nobody's mistake.
      if (name !== 'oomScoreAdj' || oomScoreAdj !== undefined)
        warnings.push(`${name} has no effect (${messageOf(error)}): ${mend} in the agent's unit`);
    }
  };
  const score = oomScoreAdj ?? (kubeconfig === undefined ? undefined : KUBELET_OOM_SCORE_ADJ);
  if (score !== undefined)
    await attempt('oomScoreAdj', 'set OOMScoreAdjust', () => setOomScore(score));
  if (maxOpenFiles)
    await attempt('maxOpenFiles', 'set LimitNOFILE', () => raiseOpenFiles(scope, maxOpenFiles));
  if (kubeletCgroups)
    await attempt('kubeletCgroups', 'set Slice', () => joinCgroup(config, kubeletCgroups));
  return warnings;
}
