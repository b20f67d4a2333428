import { join } from 'node:path';
import { testScope } from '@caulk/scope/testing';
import { labKubeletConfig, REPOSITORY } from '@caulk/tools/lab';
import { GUEST_IP } from '@caulk/tools/vm';
import { expect, test } from 'vitest';
import { checkValues } from '../parity/compare.js';
import { excusesAt } from '../parity/excuses.js';
import { HOST_DIRECTORY, PARITY_CONFIG, ROOT_DIR } from '../parity/manifests.js';
import { GUEST, installKubelet, installScript, startGuest } from './guest.js';

const FLAGS = `--config=/etc/kubernetes/kubelet.json --node-ip=${GUEST_IP}`;

test(`${GUEST.name}: with the systemd driver, pods differ from the kubelet's only as the docs say`, async () => {
  await using scope = testScope();
  const vm = await startGuest(scope);
  const directory = await installScript(scope, vm, 'parity');
  const config = labKubeletConfig({
    ...PARITY_CONFIG,
    cgroupDriver: 'systemd',
    staticPodPath: '/etc/kubernetes/manifests',
    runtimeRequestTimeout: '10m',
  });
  await Promise.all([
    vm.copy(join(REPOSITORY, 'e2e/parity'), ['manifests'], directory),
    vm.write('/etc/kubernetes/kubelet.json', JSON.stringify(config)),
    vm.write('/etc/caulk/caulk.env', `CAULK_ARGS=${FLAGS}\n`),
    installKubelet(vm, FLAGS),
    vm.sh('cp "$(npm root -g)"/caulk/deploy/systemd/caulk.service /etc/systemd/system/'),
  ]);

  /** Leaves the node empty, so that the next agent can pass only by what it does itself. */
  const observe = async (agent) => {
    await vm.sh(
      `mkdir -p /etc/kubernetes/manifests; systemctl daemon-reload; node ${directory}/parity.js ${agent}`,
      40 * 60_000,
    );
    await vm.sh(`
      findmnt -rn -o TARGET | grep ^${ROOT_DIR}/ | sort -r | xargs -r umount
      systemctl stop kubepods.slice
      rm -rf ${ROOT_DIR} ${HOST_DIRECTORY} /var/log/pods /var/log/containers /etc/kubernetes/manifests`);
    return JSON.parse(await vm.sh('cat /root/seen.json'));
  };
  const kubelet = await observe('kubelet');
  const caulk = await observe('caulk');

  expect(kubelet.kubepods.top['cpu.weight']).toMatch(/^\d+$/);
  expect(checkValues(kubelet, caulk, excusesAt(GUEST_IP))).toEqual({
    unexcused: [],
    wrong: [],
    noLongerDiffers: [],
  });
});
