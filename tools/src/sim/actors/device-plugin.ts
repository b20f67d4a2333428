import { basename, dirname, join } from 'node:path';
import type { Env } from '@caulk/env';
import { type GrpcServer, implement, type Implementation } from '@caulk/grpc';
import {
  AllocateResponse,
  DevicePluginService,
  RegistrationClient,
} from '@caulk/proto/deviceplugin';
import { RegistrationService } from '@caulk/proto/pluginregistration';
import { NO_DEADLINE, retry, type Scope, Wakeup } from '@caulk/scope';
import type { World } from '../world.js';
import type { Actor } from './actor.js';

const VERSION = 'v1beta1';
const RETRY = { firstDelayMs: 250, maxDelayMs: 10_000 };
const RECHECK_MS = 60_000;

export interface Resource {
  name: string;
  route: 'kubelet' | 'watcher';
  devices: string[];
}

export const RESOURCES: [Resource, ...Resource[]] = [
  { name: 'sim.example/gpu', route: 'kubelet', devices: ['gpu0', 'gpu1', 'gpu2'] },
  { name: 'sim.example/nic', route: 'watcher', devices: ['nic0', 'nic1', 'nic2'] },
];

export const DEVICE_PLUGINS: Actor[] = RESOURCES.map((resource) => ({
  name: `${basename(resource.name)}-plugin`,
  kind: 'plugin',
  start({ scope }, env, world) {
    scope.task('keep-registered', '', (task) => keepRegistered(task, env, world, resource));
    return Promise.resolve();
  },
}));

async function keepRegistered(
  scope: Scope,
  { disk, sockets }: Env,
  world: World,
  resource: Resource,
): Promise<never> {
  const { name: resourceName, route } = resource;
  const directory = route === 'kubelet' ? 'device-plugins' : 'plugins_registry';
  const path = join(world.config.rootDir, directory, `${basename(resourceName)}.sock`);
  const kubeletSocket = join(dirname(path), 'kubelet.sock');
  const services = [deviceService(world, resource), registration(resource)];
  const wakeup = new Wakeup();
  let server: GrpcServer | undefined;
  let registeredWith: string | undefined;

  const mend = async (attempt: Scope): Promise<void> => {
    // Read first: a host clears the directory before it binds.
    const kubelet = sockets.incarnation(kubeletSocket);
    if (!server || !sockets.incarnation(path)) {
      await server?.close();
      server = registeredWith = undefined;
      await disk.makeDirectory(dirname(path));
      server = await sockets.serve(scope, path, services);
      disk.watch(server.scope, dirname(path), wakeup.notify);
      wakeup.notify();
    }
    if (route === 'watcher' || kubelet === undefined || kubelet === registeredWith) return;
    const request = {
      version: VERSION,
      endpoint: basename(path),
      resourceName,
      options: undefined,
    };
    await sockets.connect(attempt, RegistrationClient, kubeletSocket).call('register', request);
    registeredWith = kubelet;
  };
  for (;;) {
    await retry(scope, { ...RETRY, wakeup }, mend);
    await wakeup.wait(scope, RECHECK_MS);
  }
}

function deviceService(
  { events, unhealthy, random }: World,
  { route, devices }: Resource,
): Implementation {
  const asksForMore = route === 'kubelet';
  return implement(DevicePluginService, {
    getDevicePluginOptions: () => ({
      preStartRequired: asksForMore,
      getPreferredAllocationAvailable: asksForMore,
    }),
    async listAndWatch(_request, { scope, send }) {
      const changed = new Wakeup();
      scope.on(events, 'healthChanged', changed.notify);
      for (;;) {
        const healthOf = (id: string): string => (unhealthy.has(id) ? 'Unhealthy' : 'Healthy');
        await send({
          devices: devices.map((ID) => ({ ID, health: healthOf(ID), topology: undefined })),
        });
        await changed.wait(scope, NO_DEADLINE);
      }
    },
    getPreferredAllocation: ({ containerRequests }) => ({
      containerResponses: containerRequests.map(
        ({ availableDeviceIDs, mustIncludeDeviceIDs, allocationSize }) => ({
          deviceIDs: [
            ...new Set([...mustIncludeDeviceIDs, ...availableDeviceIDs.toReversed()]),
          ].slice(0, allocationSize),
        }),
      ),
    }),
    async allocate({ containerRequests }, { scope }) {
      await scope.sleep(random.latency(20));
      const nodeOf = (id: string): object => ({
        hostPath: `/dev/${id}`,
        containerPath: `/dev/${id}`,
        permissions: 'rw',
      });
      return AllocateResponse.fromPartial({
        containerResponses: containerRequests.map(({ devicesIds }) => ({
          devices: devicesIds.map(nodeOf),
        })),
      });
    },
    preStartContainer: () => ({}),
  });
}

function registration({ name }: Resource): Implementation {
  return implement(RegistrationService, {
    getInfo: () => ({ type: 'DevicePlugin', name, endpoint: '', supportedVersions: [VERSION] }),
    notifyRegistrationStatus: () => ({}),
  });
}
