import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { podFromManifest } from '@caulk/pod-spec';
import { PodSandboxConfig } from '@caulk/proto/cri';
import { freePort, program, spawnOwned, startContainerd, tempDir } from '@caulk/tools/lab';
import { Registry } from 'prom-client';
import { vi } from 'vitest';
import { createImages } from '../../src/images/index.js';
import { serviceWithoutBus } from '../manifests/service.js';

/** These pods have no pull Secrets. */
export const NO_OBJECTS = {};

/** bcrypt of "secret", the only hash that the registry takes. */
const HTPASSWD = 'user:$2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW\n';

export async function node(scope, settings = {}) {
  const containerd = await startContainerd(scope);
  const service = serviceWithMetrics(scope.child('agent'), {
    containerRuntimeEndpoint: containerd.endpoint,
    ...settings,
  });
  // Away from the credentials of whoever runs the test.
  vi.stubEnv('HOME', service.stateDir);
  scope.defer(() => vi.unstubAllEnvs());
  const runtime = new Runtime(service.scope, realEnv, service.config);
  return {
    containerd,
    service,
    runtime,
    images: createImages(service, runtime, NO_OBJECTS).puller,
  };
}

export function request(image, imagePullPolicy = 'IfNotPresent') {
  const spec = { containers: [{ name: 'c', image, imagePullPolicy }] };
  const pod = podFromManifest({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'p' }, spec });
  return {
    pod,
    container: pod.spec.containers[0],
    sandboxConfig: PodSandboxConfig.fromPartial({}),
  };
}

export async function startRegistry(scope, containerd, { password = false, port = 0 } = {}) {
  const directory = tempDir(scope);
  const host = `127.0.0.1:${port || (await freePort())}`;
  writeFileSync(join(directory, 'users'), HTPASSWD);
  const config = {
    version: '0.1',
    storage: { inmemory: {} },
    http: { addr: host },
    ...(password && { auth: { htpasswd: { realm: 'test', path: join(directory, 'users') } } }),
  };
  writeFileSync(join(directory, 'config.yml'), JSON.stringify(config));
  await spawnOwned(scope, program('docker-registry'), [
    'serve',
    join(directory, 'config.yml'),
  ]).waitForOutput('listening on');
  containerd.trustRegistry(host);
  const push = async (name, imageConfig) => {
    await containerd.importImage({ name: 'localhost/pushed:1', config: imageConfig });
    await containerd.ctr(
      'images',
      'push',
      '--plain-http',
      '--user',
      'user:secret',
      `${host}/${name}`,
      'localhost/pushed:1',
    );
    const runtime = new Runtime(scope, realEnv, {
      containerRuntimeEndpoint: containerd.endpoint,
      runtimeRequestTimeoutMs: 30_000,
    });
    await runtime.image('removeImage', {
      image: {
        image: 'localhost/pushed:1',
        annotations: {},
        userSpecifiedImage: '',
        runtimeHandler: '',
      },
    });
  };
  return { host, push };
}

export function serviceWithMetrics(scope, settings) {
  return { ...serviceWithoutBus(scope, settings), metrics: new Registry() };
}
