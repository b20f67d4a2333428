// usage: npm run bench:watching
// The cost is smaller than the difference between two runs, so the agents run side by side.
import type { Scope } from '@caulk/scope';
import { ExitCode, runProcess } from '@caulk/service';
import { startAgent } from '../../lab/agent.js';
import { startContainerd } from '../../lab/containerd.js';
import { labKubeletConfig } from '../../lab/kubelet.js';
import { processTree } from '../../lab/proc.js';
import { tempDir } from '../../lab/temp-dir.js';
import { currentSandbox } from '../../sandbox/command.js';
import { describeMachine, prepareLab } from '../driver/launch.js';
import { SETTLE_MS } from '../driver/load.js';
import { Beacon, type BenchPod, manifestOf, type PodPlan } from '../driver/pods.js';
import { totalCpuMs } from '../driver/proc.js';
import { numbered } from '../driver/rig.js';
import { timeMs } from '../driver/statistics.js';
import { figure, table } from '../driver/table.js';

/** Each pod with a limit is measured once in this time. */
const WINDOW_MS = 600_000;
const AT_MOST_MS = 0.5;
const LIMITED = { limits: { 'ephemeral-storage': 20 * 2 ** 20 } };

interface Setup {
  title: string;
  config?: object;
  pod?: Omit<PodPlan, 'name'>;
}

/** The first is what the others are held against. */
const SETUPS: Setup[] = [
  { title: 'no thresholds', config: { evictionHard: {} } },
  { title: 'the defaults' },
  { title: 'each pod has a storage limit', pod: LIMITED },
  { title: 'and wakes every 5 s', pod: { ...LIMITED, background: 'while sleep 5; do :; done &' } },
];

/** Resolves to what reads its CPU time. */
async function startNode(
  scope: Scope,
  beacon: Beacon,
  { config, pod }: Setup,
  index: number,
): Promise<() => number> {
  const agent = await startAgent(scope, {
    containerd: await startContainerd(scope),
    kubeletConfig: labKubeletConfig({
      ...config,
      cgroupsPerQOS: true,
      enforceNodeAllocatable: ['pods'],
      podLogsDir: tempDir(scope, '/run'),
      port: 11_250 + index,
      healthzPort: 11_248 - index,
    }),
  });
  const save = (each: BenchPod): void => {
    const manifest = manifestOf(each);
    // Each runtime would give out the same addresses.
    agent.writeManifest(each.name, { ...manifest, spec: { ...manifest.spec, hostNetwork: true } });
  };
  await Promise.all(numbered(`pod-${index}`, 10).map((name) => beacon.run({ ...pod, name }, save)));
  return () => totalCpuMs(processTree(agent.pid));
}

await runProcess('bench', async (scope) => {
  if (!currentSandbox()) throw new ExitCode(await (await prepareLab(scope))([]));
  const beacon = await Beacon.listen(scope);
  const meters: (() => number)[] = [];
  for (const [index, setup] of SETUPS.entries())
    meters.push(await startNode(scope, beacon, setup, index));
  await scope.sleep(SETTLE_MS);

  const before = meters.map((read) => read());
  const elapsedMs = await timeMs(() => scope.sleep(WINDOW_MS));
  const rates = meters.map((read, index) => (1_000 * (read() - (before[index] ?? 0))) / elapsedMs);

  const rows = SETUPS.map(({ title }, index) => {
    const [base = 0, rate = 0] = [rates[0], rates[index]];
    const verdict = `≤ ${AT_MOST_MS}, ${rate - base <= AT_MOST_MS ? 'met' : '**missed**'}`;
    return [title, figure(rate), ...(index > 0 ? [figure(rate - base), verdict] : [])];
  });
  console.log(table([['ten pods', 'CPU, ms/s', 'added', 'target'], ...rows]));
  console.log(`\n${await describeMachine(scope)}`);
});
