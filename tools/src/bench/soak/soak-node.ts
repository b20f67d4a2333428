import type { Scope } from '@caulk/scope';
import { startControlPlane } from '../../lab/cluster/index.js';
import { NODE_NAME } from '../../lab/kubelet.js';
import { type AgentName, startContender } from '../driver/contender.js';
import { heapProbe, type LeakKind } from '../driver/heap.js';
import { startRig } from '../driver/rig.js';
import { Churn } from './churn.js';
import { fillHistory } from './history.js';
import type { Sample, SoakRecord } from './record.js';
import { sampleNode } from './sampler.js';

/** The time that a killed client's stream has to be gone in. */
const SETTLE_MS = 5_000;

/** Enough for a trend after warm-up, however slow the machine is. */
const FEWEST_ROUNDS = 8;

export interface SoakOptions {
  agent: AgentName;
  seconds: number;
  /** From one sample to the next, unless the round's work takes longer. */
  roundSeconds: number;
  leak?: LeakKind | undefined;
  onSample?: (sample: Sample) => void;
}

/** Soaks one agent on a containerd and in a cluster of its own. It must run in a sandbox. */
export async function soakNode(parent: Scope, options: SoakOptions): Promise<SoakRecord> {
  const { agent, seconds, roundSeconds, leak, onSample } = options;
  await using scope = parent.child('soak', agent);
  const plane = await startControlPlane(scope, { volumes: true });
  const kubeconfig = await plane.nodeKubeconfig(NODE_NAME);
  const rig = await startRig(scope);
  const probe = await heapProbe(scope, leak);
  const contender = await startContender(scope, agent, rig.containerd, {
    env: probe.env,
    kubeconfig,
  });
  const trial = { ...rig, scope, contender };
  if (agent !== 'kubelet') await fillHistory(scope);
  const churn = await Churn.start(trial, plane);

  const samples: Sample[] = [];
  const leftovers: string[] = [];
  const start = performance.now();
  const elapsedMs = (): number => performance.now() - start;
  while (elapsedMs() < seconds * 1_000 || samples.length < FEWEST_ROUNDS) {
    const dueMs = elapsedMs() + roundSeconds * 1_000;
    await churn.round(roundSeconds);
    await scope.sleep(Math.max(SETTLE_MS, dueMs - elapsedMs()));
    leftovers.push(...(await churn.storage.leftovers()));
    const at = {
      seconds: Math.round(elapsedMs() / 1_000),
      operations: churn.operations,
      pods: churn.pods,
    };
    const sample = { ...at, ...(await sampleNode(trial, agent, probe)) };
    samples.push(sample);
    onSample?.(sample);
  }
  return { agent, samples, leftovers, failed: churn.failed, firstFailures: churn.firstFailures };
}
