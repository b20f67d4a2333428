import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Bus, connectBus } from '@caulk/bus';
import { busNamespace, servicesOf } from '@caulk/contracts';
import { Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import { busAddressFile, whyNotReady } from '@caulk/service';
import { importBaseImages, startDocker } from '@caulk/tools/docker';
import {
  caulkCommand,
  manifestsIn,
  NODE_NAME,
  program,
  REPOSITORY,
  run,
  runOk,
  startContainerd,
  tempDir,
} from '@caulk/tools/lab';
import { vi } from 'vitest';

/** compose.yaml's default, which in the sandbox is private. */
export const ROOT_DIR = '/var/lib/kubelet';
export const SERVICES = servicesOf(false);
const BUILD_MS = 900_000;

export type Stack = Awaited<ReturnType<typeof prepareStack>>;

export const containerOf = (service: string) => `caulk-${service}-1`;

/** A node with containerd and Docker, and the repository's compose.yaml, not yet built or up. */
export async function prepareStack(scope: Scope) {
  const containerd = await startContainerd(scope, { socket: '/run/containerd/containerd.sock' });
  const engine = await startDocker(scope, containerd);
  const images = await importBaseImages(scope, engine);
  // The sandbox has a host name of its own. The services are not told it, and must find it.
  writeFileSync('/proc/sys/kernel/hostname', NODE_NAME);
  // A disk of its own, which a test can fill.
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=64m,mode=755', 'tmpfs', ROOT_DIR]);

  const directory = tempDir(scope);
  const configDir = join(directory, 'etc');
  for (const each of [configDir, join(directory, 'kubernetes')]) mkdirSync(each);
  const manifests = manifestsIn(join(directory, 'manifests'));
  const envFile = join(directory, 'env');
  const settings = {
    ...images,
    CAULK_ENV_FILE: envFile,
    CONFIG_MOUNT: configDir,
    KUBECONFIG_MOUNT: join(directory, 'kubernetes'),
    CAULK_CONFIG: join(configDir, 'kubelet.yaml'),
    CAULK_STATIC_POD_PATH: manifests.manifestDir,
  };
  const lines = Object.entries(settings).map(([name, value]) => `${name}=${value}\n`);
  writeFileSync(envFile, lines.join(''));

  const composeCall = (args: string[]): Parameters<typeof run> => [
    scope,
    program('docker-compose'),
    ['--env-file', envFile, '--file', join(REPOSITORY, 'compose.yaml'), ...args],
    { env: engine.env, timeoutMs: BUILD_MS },
  ];
  const compose = async (...args: string[]) => {
    const { code, stdout, stderr } = await run(...composeCall(args));
    // A build's errors are on standard output.
    if (code !== 0) throw new Error(`compose ${args.join(' ')} failed\n${stdout}${stderr}`);
    return stdout;
  };
  const inspect = async (service: string) =>
    JSON.parse(await engine.docker('inspect', containerOf(service)))[0];
  const caulk = (...args: string[]) => run(scope, caulkCommand(), args);
  const clientEnv = { KUBECONFIG: join(directory, 'kubeconfig'), HOME: directory };
  const kubectlPath = program('kubectl');
  const busScope = scope.child('observer');
  let bus: Bus | undefined;

  /** Throws, by name, unless every service answers and is ready. */
  async function checkReady(): Promise<void> {
    const failure = await whyNotReady(bus!);
    if (failure) throw new Error(failure);
  }

  return {
    ...engine,
    ...manifests,
    images,
    containerd,
    configDir,
    envFile,
    kubeconfigDir: settings.KUBECONFIG_MOUNT,
    configFile: settings.CAULK_CONFIG,
    runtime: new Runtime(scope, realEnv, {
      containerRuntimeEndpoint: containerd.endpoint,
      runtimeRequestTimeoutMs: 120_000,
    }),
    compose,
    tryCompose: (...args: string[]) => run(...composeCall(args)),
    inspect,
    caulk,
    clientEnv,
    kubectlPath,
    kubectl: (...args: string[]) => run(scope, kubectlPath, args, { env: clientEnv }),
    checkReady,
    untilReady: () => vi.waitFor(checkReady, { timeout: 60_000, interval: 100 }),
    /** The stack's bus, as the `caulk` command's user. */
    bus: () => bus!,
    /** What the node calls the pod of a manifest. */
    podName: (name: string) => `${name}-${NODE_NAME}`,

    /** One image at a time: without BuildKit, only that lets them share their build stage. */
    build: () => compose('--profile', 'cluster', '--parallel', '1', 'build'),

    async up(): Promise<void> {
      await compose('up', '--detach');
      const address = (await busAddressFile(realEnv, ROOT_DIR).read())!;
      const options = { url: address.url, name: 'cli', namespace: busNamespace(NODE_NAME) };
      bus ??= await vi.waitFor(() => connectBus(busScope, options), 30_000);
      await this.untilReady();
      writeFileSync(clientEnv.KUBECONFIG, await runOk(scope, caulkCommand(), ['kubeconfig']));
    },

    async down(): Promise<void> {
      // Or the observer would go on dialling the broker.
      await busScope.close();
      await compose('down');
    },

    /** The service's own process, which is the child of Docker's init where there is one. */
    async pidOf(service: string): Promise<number> {
      const { State, HostConfig } = await inspect(service);
      const { Pid, Running } = State;
      if (!Running) throw new Error(`${service} is not running`);
      const children = readFileSync(`/proc/${Pid}/task/${Pid}/children`, 'utf8');
      return service === 'nats' || HostConfig.PidMode === 'host' ? Pid : Number.parseInt(children);
    },

    /** Saves every log where it outlasts the run, and returns that directory. */
    async keepLogs(): Promise<string> {
      const kept = mkdtempSync('/tmp/caulk-e2e-logs-');
      writeFileSync(join(kept, 'containerd.log'), containerd.output());
      writeFileSync(join(kept, 'dockerd.log'), engine.daemon.output());
      const names = await engine.docker('ps', '--all', '--format', '{{.Names}}').catch(() => '');
      for (const name of names.split('\n').filter(Boolean)) {
        const logs = await run(scope, program('docker'), ['logs', name], { env: engine.env });
        writeFileSync(join(kept, `${name}.log`), logs.stdout + logs.stderr);
      }
      return kept;
    },
  };
}
