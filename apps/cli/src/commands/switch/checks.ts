import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import {
  CONFIG_ANNOTATION,
  formatDiagnostic,
  hasFinished,
  isError,
  type Pod,
  readScheduledPod,
} from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { type Config, isUnchangedSince, manifestChangedAt, seenAtOf } from '@caulk/service';
import { fail, type Finding, ok, warn } from '../../doctor/finding.js';
import { validate } from '../../validate/read.js';
import { listStatic, nameOf } from './sandboxes.js';
import type { Invocation } from './systemd.js';

const DOCTOR_TIMEOUT_MS = 120_000;
/** The running kubelet has what these ask about. */
const EXPECTED_TO_FAIL = ['kubelet', 'API port', 'health port'];
const KNOWN_VOLUMES =
  /^kubernetes\.io~(empty-dir|configmap|secret|projected|downward-api|csi|local-volume|nfs)$/;

export type Check = Omit<Finding, 'result'> & { result: Finding['result'] | 'restart' };

const labelOf = ({ metadata }: Pod): string => `${metadata.namespace}/${metadata.name}`;

/** As the unit would run it, which also shows that `node` and `nats-server` are on the unit's PATH. */
export function runDoctor(
  { signal }: Scope,
  command: string,
  { argv, env, cwd }: Invocation,
): Promise<Check[]> {
  return new Promise((resolve) => {
    const options = { env, cwd, signal, timeout: DOCTOR_TIMEOUT_MS };
    execFile(command, ['doctor', '-o', 'json', ...argv], options, (error, stdout, stderr) => {
      if (!stdout) {
        const detail = `${command} does not run with the unit's PATH, ${env.PATH ?? ''}: ${stderr.trim() || String(error?.message)}`;
        resolve([{ check: 'command', ...fail(detail) }]);
        return;
      }
      const { findings } = JSON.parse(stdout) as { findings: Finding[] };
      resolve(findings.filter(({ check }) => !EXPECTED_TO_FAIL.includes(check)));
    });
  });
}

/** What becomes of each static pod under Caulk. It decides as pod-runner will. */
export async function checkStaticPods(
  scope: Scope,
  config: Config,
  kubeletReadUntil: number,
): Promise<Check[]> {
  const { staticPodPath, nodeName } = config;
  const exists = staticPodPath !== undefined && (await realEnv.disk.stat(staticPodPath));
  const reports = exists
    ? await validate(scope, [staticPodPath], {
        nodeName,
        inCluster: config.kubeconfig !== undefined,
      })
    : [];
  const left = new Set((await listStatic(scope, config)).ofKubelet);
  const checks: Check[] = [];
  for (const { file, pods, objects, diagnostics } of reports) {
    for (const { kind, metadata } of objects)
      checks.push({
        check: `${kind} ${metadata.name}`,
        ...warn(`the kubelet ignores it, and Caulk will take it from ${file}`),
      });
    for (const each of diagnostics.filter(isError))
      checks.push({ check: 'manifest', ...fail(formatDiagnostic(each)) });
    for (const pod of pods) {
      const check = `pod ${labelOf(pod)}`;
      const copies = [...left].filter((each) => nameOf(each) === labelOf(pod));
      for (const copy of copies) left.delete(copy);
      const history = { changedAt: await manifestChangedAt(realEnv.disk, file), kubeletReadUntil };
      if (copies.length === 0)
        checks.push({ check, ...warn(`it is not up now, and Caulk will take it from ${file}`) });
      else if (isUnchangedSince(seenAtOf(copies), pod, history))
        checks.push({ check, ...ok('it keeps running') });
      else {
        const detail = `it would restart and lose its emptyDirs, as ${file} has changed since it started. If the file was only touched, try again in two minutes`;
        checks.push({ check, result: 'restart', detail });
      }
    }
  }
  const unmanaged =
    'Caulk has no manifest for it, so nothing would probe, restart or stop it: give its file a plain name, or remove it';
  return [
    ...checks,
    ...[...left].map((each) => ({ check: `pod ${nameOf(each)}`, ...fail(unmanaged) })),
  ];
}

/** The scheduled pods that Caulk could not restart or take down. */
export async function checkScheduledPods({ rootDir }: Config, pods: Pod[]): Promise<Check[]> {
  const scheduled = pods.filter(
    (pod) => !hasFinished(pod) && !pod.metadata.annotations?.[CONFIG_ANNOTATION.mirror],
  );
  const checks: Check[] = [];
  for (const pod of scheduled) {
    const kinds = await realEnv.disk.list(join(rootDir, 'pods', pod.metadata.uid, 'volumes'));
    const foreign = kinds
      .filter(({ name }) => !KNOWN_VOLUMES.test(name))
      .map(({ name }) => `Caulk does not mount ${name.replace('~', '/')} volumes`);
    const [obstacle] = [...readScheduledPod(pod).unsupported, ...foreign];
    if (obstacle)
      checks.push({
        check: `pod ${labelOf(pod)}`,
        ...fail(`${obstacle}. Move the pod to another node first`),
      });
  }
  return [
    ...checks,
    { check: 'scheduled pods', ...ok(`${scheduled.length - checks.length} keep running`) },
  ];
}
