import { join } from 'node:path';
import { type DevicePlugin, startDevicePlugin } from '@caulk/plugin-kit';
import type { Scope } from '@caulk/scope';
import { BUSYBOX_IMAGE } from '../lab/images.js';
import { REPOSITORY } from '../repository.js';

export const CAULK = process.env.CAULK_DEMO_COMMAND ?? join(REPOSITORY, 'dist/caulk.js');
export const RESOURCE = 'example.com/widget';
export const DEVICE_VARIABLE = 'WIDGETS';

export const SAMPLE_POD = `apiVersion: v1
kind: Pod
metadata:
  name: demo
spec:
  # The demo makes no bridge or firewall rule on this machine, so it has no pod network.
  hostNetwork: true
  containers:
    - name: shell
      image: ${BUSYBOX_IMAGE}
      command: [sh, -c, 'trap exit TERM; echo "holding $${DEVICE_VARIABLE}"; sleep 86400 & wait']
      resources:
        limits:
          ${RESOURCE}: 1
`;

export function startSamplePlugin(scope: Scope, rootDir: string): Promise<DevicePlugin> {
  return startDevicePlugin(scope, {
    resourceName: RESOURCE,
    devices: ['widget-0', 'widget-1', 'widget-2'],
    allocate: (ids) => ({ envs: { [DEVICE_VARIABLE]: ids.join(',') } }),
    route: 'watcher',
    rootDir,
  });
}

/** Prints commands that can be pasted into a shell. */
export function suggest(...commands: string[][]): void {
  const quote = (word: string): string =>
    /^[\w/.=:-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
  const lines = commands.map((words) => `  ${words.map(quote).join(' ')}\n`);
  console.log(`\nTry these in another terminal:\n\n${lines.join('')}\nCtrl-C ends the demo.`);
}
