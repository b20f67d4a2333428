// usage: npm run bench -- [--agents kubelet,caulk,split,floor] [--only idle,register,...] [--disk]
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { Scope } from '@caulk/scope';
import { ExitCode, runProcess } from '@caulk/service';
import { CONTROL_PLANE_PROGRAMS } from '../../lab/cluster/index.js';
import { currentSandbox } from '../../sandbox/command.js';
import { startContender } from '../driver/contender.js';
import { bareRuntime } from '../driver/floor.js';
import { describeMachine, prepareLab, RESULTS_DIR } from '../driver/launch.js';
import { chosen } from '../driver/options.js';
import { clearNode, type Rig, startRig } from '../driver/rig.js';
import { CLUSTER_MEASURES, type ClusterMeasureName, measureInCluster } from './cluster.js';
import type { Samples } from './figures.js';
import { AGENTS_ONLY, type MeasureName, MEASURES } from './measures.js';
import { compare, type ContenderName, CONTENDERS, renderComparison } from './report.js';

const DEFAULT_CONTENDERS = 'kubelet,caulk,floor';
const ON_NODE = Object.keys(MEASURES) as MeasureName[];
const IN_CLUSTER = Object.keys(CLUSTER_MEASURES) as ClusterMeasureName[];

async function measure(
  parent: Scope,
  rig: Rig,
  name: ContenderName,
  measures: MeasureName[],
): Promise<Samples> {
  if (measures.length === 0) return {};
  await using scope = parent.child('trial', name);
  const contender =
    name === 'floor' ? bareRuntime(scope, rig) : await startContender(scope, name, rig.containerd);
  const samples: Samples = {};
  for (const each of measures) {
    if (name === 'floor' && AGENTS_ONLY.includes(each)) continue;
    console.error(`${name}: ${each}`);
    Object.assign(samples, await MEASURES[each]({ ...rig, scope, contender }));
  }
  return samples;
}

await runProcess('bench', async (scope) => {
  const { values } = parseArgs({
    options: { agents: { type: 'string' }, only: { type: 'string' }, disk: { type: 'boolean' } },
  });
  const contenders = chosen('agents', values.agents ?? DEFAULT_CONTENDERS, CONTENDERS);
  const parts = chosen('only', values.only, [...ON_NODE, ...IN_CLUSTER]);
  const onNode = ON_NODE.filter((part) => parts.includes(part));
  const inCluster = IN_CLUSTER.filter((part) => parts.includes(part));
  if (!currentSandbox()) {
    const relaunch = await prepareLab(scope, inCluster.length > 0 ? CONTROL_PLANE_PROGRAMS : []);
    throw new ExitCode(await relaunch(process.argv.slice(2)));
  }

  const rig = await startRig(scope, { onDisk: values.disk });
  const samples = new Map<ContenderName, Samples>();
  for (const name of contenders) {
    samples.set(name, await measure(scope, rig, name, onNode));
    await clearNode(rig);
    if (inCluster.length === 0 || name === 'floor') continue;
    samples.set(name, {
      ...samples.get(name),
      ...(await measureInCluster(scope, rig, name, inCluster)),
    });
    await clearNode(rig);
  }
  const [machine, rows] = [await describeMachine(scope), compare(samples)];
  const file = join(RESULTS_DIR, values.disk ? 'bench-disk.json' : 'bench.json');
  writeFileSync(file, `${JSON.stringify({ machine, rows }, null, 2)}\n`);
  console.log(`\n${renderComparison(rows)}\n\n${machine}\nEvery sample is in ${file}`);
});
