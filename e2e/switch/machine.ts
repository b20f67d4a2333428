import { execSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { LABEL, Runtime } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { Scope } from '@caulk/scope';
import {
  caulkCommand,
  NODE_IP,
  overlay,
  program,
  REPOSITORY,
  run,
  runOk,
  startContainerd,
  startSystemd,
  tempDir,
} from '@caulk/tools/lab';
import { onTestFailed } from 'vitest';

export const NEEDS = ['containerd', 'kubelet', 'nats-server', 'systemd', 'systemctl'] as const;
export const MANIFEST_DIR = '/etc/kubernetes/manifests';
export const DROP_IN_DIR = '/etc/systemd/system/kubelet.service.d';

export function writeFile(path, text, mode = 0o644) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode });
}

/** kubeadm and `caulk switch` write to /etc, which the sandbox shares with the machine. */
export const overlayEtc = (scope) => overlay(scope, '/etc');

/** The sandbox as a systemd node, with kubelet.service as Kubernetes' packages install it. */
export async function startSystemdNode(scope, containerdOptions = {}) {
  overlayEtc(scope);
  // Or kubeadm and the kubelet ask DNS, which nobody answers here.
  writeFileSync('/etc/hosts', `127.0.0.1 localhost\n${NODE_IP} node\n`);
  await runOk(scope, 'hostname', ['node']);
  mkdirSync(MANIFEST_DIR, { recursive: true });
  const containerd = await startContainerd(scope, containerdOptions);
  const runtime = new Runtime(scope, realEnv, {
    containerRuntimeEndpoint: containerd.endpoint,
    runtimeRequestTimeoutMs: 30_000,
  });

  const bin = tempDir(scope);
  const PATH = `${bin}:${process.env.PATH}`;
  const logFile = join(bin, 'log');
  // The sandbox's manager is a user's.
  writeFile(
    join(bin, 'systemctl'),
    `#!/bin/sh\nXDG_RUNTIME_DIR=/run exec ${program('systemctl')} --user "$@"\n`,
    0o755,
  );
  symlinkSync(caulkCommand(), join(bin, 'caulk'));
  rmSync('/run/systemd', { recursive: true, force: true });
  const systemctl = await startSystemd(scope, {
    units: {
      'kubelet.service': `[Unit]
DefaultDependencies=no
StartLimitIntervalSec=0
[Service]
Environment=PATH=${PATH}
ExecSearchPath=${PATH}
ExecStart=${program('kubelet')}
Restart=always
RestartSec=1
StandardOutput=append:${logFile}
`,
    },
  });
  const [units] = (await systemctl('show', '--property=UnitPath', '--value')).split(' ');
  await runOk(scope, 'mount', ['-n', '--bind', '-m', units, '/etc/systemd/system']);
  scope.defer(async () => {
    await using cleanUp = Scope.root('stop the agent');
    await run(cleanUp, join(bin, 'systemctl'), ['stop', 'kubelet']);
    await runOk(cleanUp, 'umount', ['-n', '/etc/systemd/system']);
  });
  let log = '';
  const logs = () => (log = existsSync(logFile) ? readFileSync(logFile, 'utf8') : log);
  scope.defer(logs);
  onTestFailed(() => console.error(logs().split('\n').slice(-40).join('\n')));
  let podLogs = '';
  scope.defer(
    () =>
      (podLogs = execSync('tail -n 6 /var/log/pods/*/*/*.log 2>&1 || true', { encoding: 'utf8' })),
  );
  onTestFailed(() => console.error(podLogs));

  const env = { PATH };
  return {
    containerd,
    runtime,
    systemctl,
    env,
    logs,
    caulk: (...args) => run(scope, join(bin, 'caulk'), args, { env, timeoutMs: 400_000 }),
    /** The program that kubelet.service runs, by the kernel's word. */
    agent: async () => {
      const pid = (await systemctl('show', '--property=MainPID', '--value', 'kubelet')).trim();
      return readFileSync(`/proc/${pid}/cmdline`, 'utf8').includes('caulk\0up')
        ? 'caulk'
        : 'kubelet';
    },
    /** Each running container, as `POD UID ID`. */
    running: async () =>
      (await runtime.call('listContainers', { filter: undefined })).containers
        .filter(({ state }) => state === 1)
        .map(({ labels, id }) => `${labels[LABEL.podName]} ${labels[LABEL.podUid]} ${id}`)
        .sort(),
  };
}

/** The command line of kubeadm's drop-in, as systemd would expand it with these variables. */
export function argsOfDropIn(variables) {
  const unit = readFileSync(join(REPOSITORY, 'deploy/kubeadm/20-caulk.conf'), 'utf8');
  return /^ExecStart=caulk (.*)$/m
    .exec(unit)[1]
    .replace(/\$(\w+)/g, (_, name) => new RegExp(`^${name}="(.*)"`, 'm').exec(variables)?.[1] ?? '')
    .split(' ')
    .filter(Boolean);
}

/** With it, kubeadm leaves the start of the agent to the test. */
export async function pathWithoutSystemctl(scope) {
  const directory = tempDir(scope);
  for (const name of ['kubelet', 'cp', 'losetup', 'mount']) {
    symlinkSync(
      (await runOk(scope, 'sh', ['-c', `command -v ${name}`])).trim(),
      join(directory, name),
    );
  }
  return directory;
}
