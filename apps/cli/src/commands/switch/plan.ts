import { mkdir } from 'node:fs/promises';
import { basename, dirname, resolve } from 'node:path';
import { parseEnv } from 'node:util';
import { realEnv } from '@caulk/env/real';
import type { Pod } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { type Config, handoverFile, loadConfig } from '@caulk/service';
import { ok, warn } from '../../doctor/finding.js';
import {
  CAULK_UNIT,
  DROP_IN,
  dropInText,
  inOneUnit,
  inTwoUnits,
  KUBELET_UNIT,
  readDropIns,
  SETTINGS_FILE,
} from './agents.js';
import { type Check, checkScheduledPods, checkStaticPods, runDoctor } from './checks.js';
import { Cluster } from './cluster.js';
import { recordResources } from './kubelet-state.js';
import type { Move } from './move.js';
import { execStartOf, type Invocation, readInvocation, readUnit, systemctl } from './systemd.js';
import { checkWayBack } from './way-back.js';

/** Beyond its rescan, the time that a kubelet gets to act on a changed manifest. */
const KUBELET_LAG_MS = 30_000;

export interface Plan {
  checks: Check[];
  /** Absent if the settings cannot be read, which is then among the checks. */
  move?: Omit<Move, 'timeoutMs'>;
}

function configOf({ argv, env, cwd }: Invocation): Config {
  process.chdir(cwd);
  return loadConfig(argv, env).config;
}

async function lookAtCluster(
  scope: Scope,
  { kubeconfig, nodeName }: Config,
): Promise<{ cluster: Cluster | undefined; pods: Pod[]; checks: Check[] }> {
  if (kubeconfig === undefined) return { cluster: undefined, pods: [], checks: [] };
  const cluster = new Cluster(scope, kubeconfig, nodeName);
  try {
    const [pods, notReady] = await Promise.all([cluster.pods(scope), cluster.whyNotReady(scope)]);
    const verdict = notReady === undefined ? ok('the Node is Ready') : warn(notReady);
    return {
      cluster: notReady === undefined ? cluster : undefined,
      pods,
      checks: [{ check: 'cluster', ...verdict }],
    };
  } catch (error) {
    scope.throwIfAborted();
    const verdict = warn(
      `its pods were not checked, as the API server does not answer: ${messageOf(error)}`,
    );
    return { cluster: undefined, pods: [], checks: [{ check: 'cluster', ...verdict }] };
  }
}

/** Caulk gets the command line, and so the settings, that the kubelet has. */
export async function planSwitch(scope: Scope): Promise<Plan> {
  const command = resolve(process.argv[1] ?? '');
  const [unit, own] = await Promise.all([
    readUnit(scope, KUBELET_UNIT),
    readUnit(scope, CAULK_UNIT),
  ]);
  if (own.pid !== 0 || (await readDropIns(unit)).size > 0) {
    throw new Error(
      'this node is set to run Caulk already: `caulk switch --back` returns to the kubelet',
    );
  }
  if (unit.pid === 0) {
    throw new Error(
      `${KUBELET_UNIT} is not running, and Caulk takes its settings from it: start it first`,
    );
  }
  const execStart = execStartOf(await systemctl(scope, 'cat', KUBELET_UNIT));
  if (!execStart || basename(execStart.program) !== 'kubelet') {
    throw new Error(
      `${KUBELET_UNIT} starts ${execStart?.program ?? 'nothing'}, not the kubelet itself: put \`caulk up\` in the kubelet's place there by hand`,
    );
  }
  const kubelet = await readInvocation(unit.pid);
  const settings = parseEnv(String((await realEnv.disk.read(SETTINGS_FILE)) ?? '')) as Record<
    string,
    string
  >;
  const invocation = {
    ...kubelet,
    argv: kubelet.argv.slice(1),
    env: { ...kubelet.env, ...settings },
  };
  const doctor = await runDoctor(scope, command, invocation);
  if (doctor.some(({ result }) => result === 'fail')) return { checks: doctor };

  const config = configOf(invocation);
  const lagMs = config.fileCheckFrequencyMs + KUBELET_LAG_MS;
  const kubeletReadUntil = unit.ageMs > lagMs ? scope.clock.now() - lagMs : 0;
  const { cluster, pods, checks } = await lookAtCluster(scope, config);
  const agents = inOneUnit(new Map([[DROP_IN, dropInText(command, execStart.args)]]));
  const start = async (starting: Scope): Promise<unknown> => {
    const file = handoverFile(realEnv, config.rootDir);
    await mkdir(dirname(file.path), { recursive: true, mode: 0o700 });
    await file.write({ kubeletReadUntil });
    return agents.caulk.start(starting);
  };
  return {
    checks: [
      ...doctor,
      ...checks,
      ...(await checkStaticPods(scope, config, kubeletReadUntil)),
      ...(pods.length > 0 ? await checkScheduledPods(config, pods) : []),
    ],
    move: { config, cluster, from: agents.kubelet, to: { ...agents.caulk, start } },
  };
}

/** `flags` stand in for the settings of an agent that does not stay up long enough to be asked. */
export async function planSwitchBack(scope: Scope, flags: string[]): Promise<Plan> {
  const [unit, own] = await Promise.all([
    readUnit(scope, KUBELET_UNIT),
    readUnit(scope, CAULK_UNIT),
  ]);
  const dropIns = await readDropIns(unit);
  if (!unit.exists)
    throw new Error(`there is no ${KUBELET_UNIT} to return to: install the kubelet`);
  if (dropIns.size === 0 && own.pid === 0 && !own.isEnabled) {
    throw new Error('this node is not set to run Caulk, so there is nothing to return from');
  }
  const { caulk, kubelet } = dropIns.size > 0 ? inOneUnit(dropIns) : inTwoUnits();
  const { pid } = dropIns.size > 0 ? unit : own;
  const running = await readInvocation(pid).catch(() => undefined);
  const config =
    running && flags.length === 0
      ? configOf({
          ...running,
          argv: running.argv
            .slice(running.argv.indexOf('up') + 1)
            .filter((arg) => arg !== '--split'),
        })
      : loadConfig(flags, process.env).config;
  const { cluster, pods, checks } = await lookAtCluster(scope, config);
  const ofPods = await checkWayBack(scope, config, pods).catch((cause: unknown) => {
    const mend = running ? '' : '. Caulk is not running, so give its flags after --back';
    throw new Error(`${messageOf(cause)}${mend}`, { cause });
  });
  const start = async (starting: Scope): Promise<unknown> => {
    // Asked again for what has come since, unless the API server is among what has been stopped.
    await recordResources(
      config.rootDir,
      (await cluster?.pods(starting).catch(() => undefined)) ?? pods,
    );
    return kubelet.start(starting);
  };
  return {
    checks: [...checks, ...ofPods],
    move: { config, cluster, from: caulk, to: { ...kubelet, start } },
  };
}
