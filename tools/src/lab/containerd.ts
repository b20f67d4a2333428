import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { Scope } from '@caulk/scope';
import { program } from '../programs/find.js';
import { currentSandbox, type SandboxNetwork } from '../sandbox/command.js';
import { cniConfig, type ContainerdSettings, containerdToml } from './containerd-config.js';
import { Daemon } from './daemon.js';
import { imageArchive, type ImageSpec, LAB_IMAGES } from './images.js';
import { killShims } from './leftovers.js';
import { runOk } from './process.js';
import { tempDir } from './temp-dir.js';

const REMOVE_PODS_MS = 6_000;

export interface ContainerdOptions extends ContainerdSettings {
  /** In a directory of its own if absent. */
  socket?: string;
  /** An existing directory for its images and metadata, which are otherwise in memory. */
  root?: string;
  /** The path of a network namespace to run in. */
  network?: string | undefined;
  /** Leaves `cniDir` empty, so that the runtime's network is not ready. */
  withoutCni?: boolean | undefined;
}

export function requireSandbox(what: string): SandboxNetwork {
  const network = currentSandbox();
  if (network) return network;
  throw new Error(`${what} runs only in a sandbox: name the test file *.lab.test.ts`);
}

export class LabContainerd extends Daemon {
  readonly socket: string;
  readonly endpoint: string;
  readonly cniDir: string;
  readonly #scope: Scope;
  readonly #directory: string;

  constructor(scope: Scope, options: ContainerdOptions) {
    const network = requireSandbox('containerd');
    // In memory, where an overlay works whatever file system /tmp has.
    const directory = tempDir(scope, '/run');
    const { socket = join(directory, 'containerd.sock') } = options;
    const configFile = join(directory, 'config.toml');
    writeFileSync(configFile, containerdToml(directory, socket, options));
    if (options.root) symlinkSync(options.root, join(directory, 'root'));
    mkdirSync(join(directory, 'cni'));
    if (!options.withoutCni) {
      writeFileSync(join(directory, 'cni/10-lab.conflist'), JSON.stringify(cniConfig(network)));
    }
    scope.defer(() => killShims(socket), 'shims');
    super(scope, {
      label: 'containerd',
      command: program('containerd'),
      args: ['--config', configFile],
      network: options.network,
      ready: async (started) => {
        await started.waitForOutput('containerd successfully booted');
        await started.waitForOutput('Start streaming server');
      },
    });
    this.socket = socket;
    this.cniDir = join(directory, 'cni');
    this.endpoint = `unix://${socket}`;
    this.#scope = scope;
    this.#directory = directory;
    scope.defer(() => this.#removePods(), 'pods');
  }

  /** Runs `ctr` in Kubernetes' namespace. Resolves to its output, and rejects if it fails. */
  ctr(...args: string[]): Promise<string> {
    const target = ['--address', this.socket, '--namespace', 'k8s.io'];
    return runOk(this.#scope, program('ctr'), [...target, ...args]);
  }

  /** Builds and imports images, and resolves once CRI knows them. */
  async importImage(...images: ImageSpec[]): Promise<void> {
    await using scope = this.#scope.child('import');
    await this.ctr('images', 'import', await imageArchive(scope, images));
    const runtime = await this.#connect(scope);
    const { ImageStatusRequest } = await import('@caulk/proto/cri');
    const deadline = performance.now() + 30_000;
    for (const { name } of images) {
      const request = ImageStatusRequest.fromPartial({ image: { image: name } });
      while (!(await runtime.image('imageStatus', request)).image) {
        if (performance.now() > deadline) throw new Error(`CRI does not list the image ${name}`);
        await scope.sleep(20);
      }
    }
  }

  /** Lets containerd pull from `host`, such as `127.0.0.1:5000`, over plain HTTP. */
  trustRegistry(host: string): void {
    const directory = join(this.#directory, 'registries', host);
    mkdirSync(directory, { recursive: true });
    const url = `http://${host}`;
    writeFileSync(join(directory, 'hosts.toml'), `server = "${url}"\n[host."${url}"]\n`);
  }

  /** On demand, as most tests that import the lab need no CRI client. */
  async #connect(scope: Scope): Promise<Runtime> {
    const { Runtime } = await import('@caulk/cri');
    return new Runtime(scope, realEnv, {
      containerRuntimeEndpoint: this.endpoint,
      runtimeRequestTimeoutMs: 30_000,
    });
  }

  /** Frees the pods' addresses and host ports. What this misses is killed and unmounted next. */
  async #removePods(): Promise<void> {
    if (!this.running) return;
    await using scope = Scope.root('remove pods');
    const remove = async (): Promise<void> => {
      const runtime = await this.#connect(scope);
      const { items } = await runtime.call('listPodSandbox', { filter: undefined });
      await Promise.allSettled(
        items.map(async ({ id }) => {
          await runtime.call('stopPodSandbox', { podSandboxId: id });
          await runtime.call('removePodSandbox', { podSandboxId: id });
        }),
      );
    };
    await scope.wait(remove(), REMOVE_PODS_MS).catch(() => undefined);
  }
}

/** A private containerd with the lab's images. Its pods, shims and mounts end with the scope. */
export async function startContainerd(
  scope: Scope,
  options: ContainerdOptions = {},
): Promise<LabContainerd> {
  const containerd = new LabContainerd(scope, options);
  await containerd.start();
  await containerd.importImage(...LAB_IMAGES);
  return containerd;
}
