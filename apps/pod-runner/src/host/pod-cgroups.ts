import { type Pod, qosClass } from '@caulk/pod-spec';
import { coalesced, type Scope } from '@caulk/scope';
import { type CgroupTree, destroyCgroup, ensureCgroup } from '../resources/cgroups/driver.js';
import type { CgroupLayout } from '../resources/cgroups/layout.js';
import {
  type CgroupDriver,
  podCgroup,
  podCgroupName,
  sharedCgroups,
} from '../resources/cgroups/plan.js';
import type { NodeFacts } from '../pod/node-facts.js';
import type { PodRecord, PodRecords } from './pod-records.js';
import { podRequest } from '../cri/resources.js';

const TIMEOUT_MS = 120_000;

/** Each pod's cgroup, and the ones that all pods share. The shared ones are never removed. */
export class PodCgroups {
  readonly #node: NodeFacts;
  readonly #layout: CgroupLayout;
  readonly #records: PodRecords;
  readonly #updateShared: Record<CgroupDriver, () => Promise<void>>;

  constructor(scope: Scope, node: NodeFacts, layout: CgroupLayout, records: PodRecords) {
    this.#node = node;
    this.#layout = layout;
    this.#records = records;
    this.#updateShared = {
      cgroupfs: coalesced(() => this.#ensureShared(scope, 'cgroupfs')),
      systemd: coalesced(() => this.#ensureShared(scope, 'systemd')),
    };
  }

  /** What must be on record before `create`. */
  describe(driver: CgroupDriver, pod: Pod): PodRecord['cgroup'] {
    return {
      driver,
      name: podCgroupName(this.#node.config, pod),
      burstableMilliCpu: qosClass(pod) === 'Burstable' ? Number(podRequest(pod, 'cpu')) : 0,
    };
  }

  async create(scope: Scope, driver: CgroupDriver, pod: Pod): Promise<void> {
    await scope.wait(this.#updateShared[driver](), TIMEOUT_MS, 'the kubepods cgroup');
    await ensureCgroup(scope, this.#tree(driver), podCgroup(this.#node, pod));
  }

  async remove(scope: Scope, uid: string): Promise<void> {
    const cgroup = this.#records.get(uid)?.cgroup;
    if (!cgroup) return;
    await destroyCgroup(scope, this.#tree(cgroup.driver), cgroup.name);
    this.#records.forgetCgroup(uid);
    if (cgroup.burstableMilliCpu === 0) return;
    await scope.wait(this.#updateShared[cgroup.driver](), TIMEOUT_MS, 'the kubepods cgroup');
  }

  async #ensureShared(scope: Scope, driver: CgroupDriver): Promise<void> {
    const milliCpu = this.#records
      .all()
      .reduce((sum, { cgroup }) => sum + BigInt(cgroup?.burstableMilliCpu ?? 0), 0n);
    for (const cgroup of sharedCgroups(this.#node, milliCpu)) {
      await ensureCgroup(scope, this.#tree(driver), cgroup);
    }
  }

  #tree(driver: CgroupDriver): CgroupTree {
    return { driver, layout: this.#layout, hostRoot: this.#node.config.hostRoot };
  }
}
