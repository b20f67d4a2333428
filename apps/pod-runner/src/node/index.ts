import { join } from 'node:path';
import { checkNodeRequirements, differingTunables } from '@caulk/node';
import { messageOf } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { removeLostCniResults } from './cni-cache.js';
import { keepIptablesChains } from './iptables.js';
import { limitReservedCgroups } from './reserved-cgroups.js';
import { keepSystemCgroup } from './system-cgroup.js';

/** What the kubelet does to its machine at start. Only a cluster's node has its kernel changed. */
export async function prepareNode(service: Service): Promise<void> {
  const { scope, env, config } = service;
  checkNodeRequirements(env, config);
  if (config.imageCredentialProviderConfig) {
    const { readCredentialProviders } = await import('@caulk/node/credential-providers');
    await readCredentialProviders(env.disk, config);
  }
  // Drivers mount it as a hostPath of the type Directory.
  await env.disk.makeDirectory(join(config.rootDir, 'plugins'), 0o750).catch((error: unknown) => {
    service.log.warn(`drivers may not start: ${messageOf(error)}`);
  });
  await removeLostCniResults(service).catch((error: unknown) => {
    service.log.warn(`the results that CNI keeps cannot be checked: ${messageOf(error)}`);
  });
  await limitReservedCgroups(service);
  const { systemCgroups } = config;
  if (systemCgroups)
    scope.task('system-cgroup', '', (task) => keepSystemCgroup(task, service, systemCgroups));
  if (config.kubeconfig === undefined) return;
  await setKernelTunables(service);
  if (config.makeIptablesUtilChains)
    scope.task('iptables', '', (task) => keepIptablesChains(task, service));
}

/** In a container the kernel may be read-only, and pods run well without these. */
async function setKernelTunables({ env, config, log }: Service): Promise<void> {
  for (const { name, file, wanted } of differingTunables(env, config)) {
    await env.disk.write(file, wanted).then(
      () => log.info(`set the kernel's ${name} to ${wanted}`),
      (error: unknown) =>
        log.warn(`cannot set the kernel's ${name} to ${wanted}: ${messageOf(error)}`),
    );
  }
}
