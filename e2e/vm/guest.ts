import { readFileSync, realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import {
  imageArchive,
  LAB_IMAGES,
  PAUSE_IMAGE,
  POD_CIDR,
  program,
  programFiles,
  REPOSITORY,
  runOk,
  tempDir,
} from '@caulk/tools/lab';
import { GUESTS, startMachine } from '@caulk/tools/vm';
import { expect, onTestFailed, vi } from 'vitest';
import { npm } from '../packages/npm.js';

export const GUEST = GUESTS.find(({ name }) => name === process.env.CAULK_TEST_GUEST);
export const REDIS_IMAGE = 'localhost/redis:1';

/** Under emulation nothing has a useful deadline, so these tests are about outcomes. */
const PATIENCE_MS = 600_000;
vi.setConfig({ testTimeout: 6 * PATIENCE_MS, hookTimeout: 3 * PATIENCE_MS });
export const eventually = (read) => expect.poll(read, { timeout: PATIENCE_MS, interval: 2_000 });

const CRI = 'plugins."io.containerd.grpc.v1.cri"';
/** What Kubernetes' guide has an operator set, and the lab's pause image and second handler. */
const CONTAINERD_CONFIG = `version = 2
[${CRI}]
sandbox_image = "${PAUSE_IMAGE}"
enable_cdi = true
[${CRI}.cni]
bin_dir = "/usr/lib/cni"
conf_dir = "/etc/cni/net.d"
${['runc', 'lab']
  .map(
    (handler) => `[${CRI}.containerd.runtimes.${handler}]
runtime_type = "io.containerd.runc.v2"
[${CRI}.containerd.runtimes.${handler}.options]
SystemdCgroup = true`,
  )
  .join('\n')}
`;
const CNI_CONFIG = {
  cniVersion: '1.0.0',
  name: 'lab',
  plugins: [
    {
      type: 'bridge',
      bridge: 'lab0',
      isDefaultGateway: true,
      ipam: { type: 'host-local', subnet: POD_CIDR },
    },
    { type: 'portmap', capabilities: { portMappings: true } },
  ],
};

/** The shell blocks under one heading of a page. */
export function commandsOf(page, heading) {
  const text = readFileSync(join(REPOSITORY, 'docs', page), 'utf8');
  const section = text.split(/^#+ /m).find((each) => each.startsWith(`${heading}\n`));
  return [...section.matchAll(/^```sh\n(.*?)^```/gms)].map(([, block]) => block);
}

/** Installs the package as deployment.md says. The guest is offline, so the packing is done here. */
async function installCaulk(scope, vm) {
  const directory = tempDir(scope);
  await npm(scope, REPOSITORY, 'pack', '--pack-destination', directory);
  await vm.copy(directory, ['.'], '/root');
  const [install] = /npm install --global \S+\.tgz/.exec(
    commandsOf('deployment.md', 'Installing the command')[0],
  );
  await vm.sh(`cd /root; ${install}`);
}

/** A machine with containerd, CNI, images, npm and the kubelet's program, on which no agent runs. */
export async function startGuest(scope) {
  const vm = await startMachine(scope, GUEST);
  const redis = { name: REDIS_IMAGE, files: programFiles('redis-check-rdb', 'bin/redis-server') };
  const images = await imageArchive(scope, [...LAB_IMAGES, redis]);
  const npmProgram = realpathSync((await runOk(scope, 'sh', ['-c', 'command -v npm'])).trim());
  await Promise.all([
    vm.copy(dirname(images), [basename(images)], '/root'),
    vm.copy(join(npmProgram, '../../..'), ['npm'], '/opt'),
    vm.copy(dirname(program('kubelet')), ['kubelet'], '/usr/bin'),
    vm.write('/etc/containerd/config.toml', CONTAINERD_CONFIG),
    vm.write('/etc/cni/net.d/10-lab.conflist', JSON.stringify(CNI_CONFIG)),
  ]);
  await vm.sh(`
    ln -s /opt/npm/bin/npm-cli.js /usr/bin/npm
    printf 'audit=false\\nupdate-notifier=false\\n' >/root/.npmrc
    systemctl enable --now containerd`);
  await Promise.all([
    installCaulk(scope, vm),
    vm.sh('ctr -n k8s.io images import /root/images.tar'),
  ]);
  return vm;
}

/** Bundles a script of `in-guest/` into the guest, and resolves to its directory there. */
export async function installScript(scope, vm, name) {
  const directory = tempDir(scope);
  const args = [
    '--import=tsx',
    'tools/src/build/script.ts',
    name,
    `e2e/vm/in-guest/${name}.ts`,
    directory,
  ];
  await runOk(scope, process.execPath, args, { cwd: REPOSITORY });
  await vm.copy(directory, ['.'], `/opt/${name}`);
  return `/opt/${name}`;
}

/** kubelet.service, as Kubernetes' packages have it. It is not enabled. */
export function installKubelet(vm, flags) {
  const unit = `[Unit]
Wants=network-online.target
After=network-online.target containerd.service
StartLimitIntervalSec=0
[Service]
Environment="KUBELET_ARGS=${flags}"
ExecStart=/usr/bin/kubelet $KUBELET_ARGS
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
`;
  return vm.write('/usr/lib/systemd/system/kubelet.service', unit);
}

export function showJournalOnFailure(vm) {
  onTestFailed(async () => {
    const { stdout } = await vm.try(
      'journalctl -n 80 -o short-iso -u caulk -u kubelet -u caulk-drain | cut -c-500',
    );
    console.error(stdout);
  });
}
