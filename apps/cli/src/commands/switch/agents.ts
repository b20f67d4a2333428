import { mkdir, readFile, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import { quoted, systemctl, type Unit } from './systemd.js';

export const KUBELET_UNIT = 'kubelet.service';
export const CAULK_UNIT = 'caulk.service';
export const SETTINGS_FILE = '/etc/caulk/caulk.env';
/** Last by name, so that it wins over a distribution's drop-ins. */
export const DROP_IN = `/etc/systemd/system/${KUBELET_UNIT}.d/zz-caulk.conf`;

/** One of the two agents, as systemd runs it on this node. */
export interface AgentUnit {
  name: 'Caulk' | 'the kubelet';
  unit: string;
  start: (scope: Scope) => Promise<unknown>;
  stop: (scope: Scope) => Promise<unknown>;
}

export interface Agents {
  caulk: AgentUnit;
  kubelet: AgentUnit;
}

/** The unit keeps its name, so kubeadm and all else that restarts or watches it go on working. */
export function dropInText(command: string, args: string): string {
  return `# Written by \`caulk switch\`. \`caulk switch --back\` removes it.
[Service]
EnvironmentFile=-${SETTINGS_FILE}
ExecStart=
ExecStart=${quoted(command)} up ${args}
Type=simple
WatchdogSec=0
# SIGTERM goes to the agent alone, which stops its broker last. Pods belong to the runtime and stay.
KillMode=mixed
LimitNOFILE=1048576
OOMScoreAdjust=-999
`;
}

/** Those of `caulk switch`, and the one for kubeadm. */
export async function readDropIns({ dropIns }: Unit): Promise<Map<string, string>> {
  const own = dropIns.filter((path) => path.endsWith('-caulk.conf'));
  return new Map(
    await Promise.all(own.map(async (path) => [path, await readFile(path, 'utf8')] as const)),
  );
}

/** Both run as kubelet.service, which is Caulk while it has these drop-ins. */
export function inOneUnit(dropIns: ReadonlyMap<string, string>): Agents {
  const unit = KUBELET_UNIT;
  const stop = (scope: Scope): Promise<string> => systemctl(scope, 'stop', unit);
  const startAfter =
    (change: (path: string, text: string) => Promise<void>) => async (scope: Scope) => {
      for (const [path, text] of dropIns) await change(path, text);
      await systemctl(scope, 'daemon-reload');
      // An agent that failed over and over has used up the unit's starts. One that is unloaded has not.
      await systemctl(scope, 'reset-failed', unit).catch(() => undefined);
      await systemctl(scope, 'start', '--no-block', unit);
    };
  const write = async (path: string, text: string): Promise<void> => {
    await mkdir(dirname(path), { recursive: true });
    await realEnv.disk.replace(path, text, 0o644);
  };
  return {
    caulk: { name: 'Caulk', unit, stop, start: startAfter(write) },
    kubelet: {
      name: 'the kubelet',
      unit,
      stop,
      start: startAfter((path) => rm(path, { force: true })),
    },
  };
}

export function inTwoUnits(): Agents {
  const own = (name: AgentUnit['name'], unit: string): AgentUnit => ({
    name,
    unit,
    start: (scope) => systemctl(scope, 'enable', '--now', '--no-block', unit),
    stop: (scope) => systemctl(scope, 'disable', '--now', unit),
  });
  return { caulk: own('Caulk', CAULK_UNIT), kubelet: own('the kubelet', KUBELET_UNIT) };
}
