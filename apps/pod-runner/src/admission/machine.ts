import { pageSizeName } from '@caulk/node';
import { allContainers, milliValue, type Pod } from '@caulk/pod-spec';
import { pageSizeOf, podRequest } from '../cri/resources.js';
import { appArmorProfile } from '../cri/security.js';
import { forbiddenSysctl } from '../cri/sysctls.js';
import type { NodeFacts } from '../pod/node-facts.js';
import type { Refusal } from './usage.js';

/** With `reject`, a scheduled pod fails, so that its controller tries elsewhere. Others wait. */
export type Objection = Refusal & { is: 'wait' | 'reject' };

function* checkAppArmor({ machine }: NodeFacts, pod: Pod): Generator<Objection> {
  for (const { container } of allContainers(pod)) {
    const appArmor = appArmorProfile(pod, container);
    if (appArmor && appArmor.type !== 'Unconfined' && !machine.appArmor) {
      yield {
        is: 'reject',
        reason: 'AppArmor',
        message: `Cannot enforce AppArmor: AppArmor is not enabled on the host. Enable it, or remove the profile of container ${container.name}`,
      };
    }
  }
}

function* checkLimits({ config, machine }: NodeFacts, pod: Pod): Generator<Objection> {
  const wait = (message: string): Objection => ({
    is: 'wait',
    reason: 'CgroupUnavailable',
    message,
  });
  const needs = (controller: string, what: string): Objection[] =>
    machine.controllers.has(controller)
      ? []
      : [wait(`${what} cannot be enforced: enable the kernel's ${controller} cgroup controller`)];
  if (config.podPidsLimit > 0) {
    yield* needs('pids', 'podPidsLimit');
    if (!config.cgroupsPerQos) yield wait('podPidsLimit needs cgroupsPerQOS: turn that on');
  }
  const limited = [
    { owner: 'the pod', resources: pod.spec.resources },
    ...allContainers(pod).map(({ container: { name, resources } }) => ({
      owner: `container ${name}`,
      resources,
    })),
  ];
  for (const { owner, resources } of limited) {
    for (const [resource, limit] of Object.entries(resources?.limits ?? {})) {
      if (milliValue(limit) === 0n) continue;
      if (resource === 'memory' || (resource === 'cpu' && config.cpuCfsQuota)) {
        yield* needs(resource, `the ${resource} limit of ${owner}`);
      }
      const size = pageSizeOf(resource);
      if (size === undefined) continue;
      const [wanted, present] = [podRequest(pod, resource), machine.hugePages.get(size) ?? 0n];
      if (wanted > present) {
        yield {
          is: 'reject',
          reason: `OutOf${resource}`,
          message: `the pod asks for ${wanted} bytes of ${pageSizeName(size)} huge pages, and the node has ${present}: set more aside`,
        };
      }
      yield* needs('hugetlb', `the ${resource} limit of ${owner}`);
    }
  }
}

/** Why the pod would run with less isolation than it asks for, if it would. */
export function machineVerdict(node: NodeFacts, pod: Pod): Objection | undefined {
  const forbidden = forbiddenSysctl(pod, node.config.allowedUnsafeSysctls);
  if (forbidden) return { is: 'reject', reason: 'SysctlForbidden', message: forbidden };
  const [first] = [...checkAppArmor(node, pod), ...checkLimits(node, pod)];
  return first;
}
