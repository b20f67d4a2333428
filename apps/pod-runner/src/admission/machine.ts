import { allContainers, type Pod } from '@caulk/pod-spec';
import { amountOf, pageSizeName, pageSizeOf, podRequest } from '../cri/resources.js';
import { appArmorProfile } from '../cri/security.js';
import { forbiddenSysctl } from '../cri/sysctls.js';
import type { NodeFacts } from '../pod/node-facts.js';
import { Rejection, WaitingError } from '../pod/waiting.js';

function checkAppArmor({ machine }: NodeFacts, pod: Pod): void {
  for (const { container } of allContainers(pod)) {
    const appArmor = appArmorProfile(pod, container);
    if (appArmor && appArmor.type !== 'Unconfined' && !machine.appArmor) {
      throw new Rejection(
        'AppArmor',
        `Cannot enforce AppArmor: AppArmor is not enabled on the host. Enable it, or remove the profile of container ${container.name}`,
      );
    }
  }
}

function checkLimits({ config, machine }: NodeFacts, pod: Pod): void {
  const needs = (controller: string, what: string): void => {
    if (machine.controllers.has(controller)) return;
    throw new WaitingError(
      'CgroupUnavailable',
      `${what} cannot be enforced: enable the kernel's ${controller} cgroup controller`,
    );
  };
  if (config.podPidsLimit > 0) {
    needs('pids', 'podPidsLimit');
    if (!config.cgroupsPerQos) {
      throw new WaitingError('CgroupUnavailable', 'podPidsLimit needs cgroupsPerQOS: turn that on');
    }
  }
  for (const { container } of allContainers(pod)) {
    for (const resource of Object.keys(container.resources?.limits ?? {})) {
      if (amountOf(container, 'limits', resource) === 0n) continue;
      if (resource === 'memory' || (resource === 'cpu' && config.cpuCfsQuota)) {
        needs(resource, `the ${resource} limit of container ${container.name}`);
      }
      const size = pageSizeOf(resource);
      if (size === undefined) continue;
      const [wanted, present] = [podRequest(pod, resource), machine.hugePages.get(size) ?? 0n];
      if (wanted > present) {
        throw new Rejection(
          `OutOf${resource}`,
          `the pod asks for ${wanted} bytes of ${pageSizeName(size)} huge pages, and the node has ${present}: set more aside`,
        );
      }
      needs('hugetlb', `the ${resource} limit of container ${container.name}`);
    }
  }
}

/** Throws if the pod would run with less isolation than it asks for. */
export function checkMachineCanHonour(node: NodeFacts, pod: Pod): void {
  const forbidden = forbiddenSysctl(pod, node.config.allowedUnsafeSysctls);
  if (forbidden) throw new Rejection('SysctlForbidden', forbidden);
  checkAppArmor(node, pod);
  checkLimits(node, pod);
}
