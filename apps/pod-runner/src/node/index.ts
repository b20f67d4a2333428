import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { checkNodeRequirements, differingTunables } from '@caulk/node';
import { messageOf } from '@caulk/scope';
import { type Service } from '@caulk/service';
import { keepIptablesChains } from './iptables.js';
import { limitReservedCgroups } from './reserved-cgroups.js';

/** What the kubelet does to its machine at start. Only a cluster's node has its kernel changed. */
export async function prepareNode(service: Service): Promise<void> {
  const { scope, config } = service;
  checkNodeRequirements(realEnv, config);
  // Drivers mount it as a hostPath of the type Directory.
  await mkdir(join(config.rootDir, 'plugins'), { recursive: true, mode: 0o750 });
  await limitReservedCgroups(scope, config);
  if (config.kubeconfig === undefined) return;
  await setKernelTunables(service);
  if (config.makeIptablesUtilChains)
    scope.task('iptables', '', (task) => keepIptablesChains(task, service));
}

/** In a container the kernel may be read-only, and pods run well without these. */
async function setKernelTunables({ config, log }: Service): Promise<void> {
  for (const { name, file, wanted } of differingTunables(realEnv, config)) {
    await writeFile(file, wanted).then(
      () => log.info(`set the kernel's ${name} to ${wanted}`),
      (error: unknown) =>
        log.warn(`cannot set the kernel's ${name} to ${wanted}: ${messageOf(error)}`),
    );
  }
}
