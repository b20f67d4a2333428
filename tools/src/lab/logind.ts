import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { program } from '../programs/find.js';
import { requireSandbox } from './containerd.js';
import { runOk, spawnOwned } from './process.js';
import { startSystemd } from './systemd.js';
import { tempDir } from './temp-dir.js';

const SOCKET = '/run/dbus/system_bus_socket';
const BUS_CONFIG = `<busconfig>
  <listen>unix:path=${SOCKET}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>`;

export interface LabLogind {
  /** Asks logind to power off. That only starts a unit of the sandbox's own systemd, which makes this file. */
  powerOff: () => Promise<string>;
  poweredOffFile: string;
  /** What `systemd-inhibit --list` prints. */
  locks: () => Promise<string>;
}

/** The real logind, system bus and systemd, all the sandbox's own, with an /etc/systemd that is too. */
export async function startLogind(scope: Scope): Promise<LabLogind> {
  requireSandbox('logind');
  const directory = tempDir(scope);
  if (!existsSync('/etc/systemd'))
    throw new Error('logind needs a directory /etc/systemd to mount over');
  await runOk(scope, 'mount', ['-t', 'tmpfs', 'tmpfs', '/etc/systemd']);
  // It must not take over the machine's consoles or its power key.
  writeFileSync(
    '/etc/systemd/logind.conf',
    '[Login]\nNAutoVTs=0\nReserveVT=0\nHandlePowerKey=ignore\n',
  );
  mkdirSync('/run/dbus', { recursive: true });
  writeFileSync(join(directory, 'bus.conf'), BUS_CONFIG);
  const bus = spawnOwned(scope, program('dbus-daemon'), [
    `--config-file=${directory}/bus.conf`,
    '--nofork',
    '--print-address',
  ]);
  await bus.waitForOutput('guid=');

  const poweredOffFile = join(directory, 'powered-off');
  const unit = (text: string): string => `[Unit]\nDefaultDependencies=no\n${text}\n`;
  const systemctl = await startSystemd(scope, {
    bus: `unix:path=${SOCKET}`,
    units: {
      'dbus.service': unit('[Service]\nExecStart=sleep infinity'),
      'dbus.socket': unit(`[Socket]\nListenStream=${directory}/unused`),
      'systemd-logind.service': unit(
        `[Service]\nType=notify\nNotifyAccess=all\nExecStart=${program('systemd-logind')}`,
      ),
      'poweroff.target': unit('Wants=off.service\nAfter=off.service\nStopWhenUnneeded=yes'),
      'off.service': unit(`[Service]\nType=oneshot\nExecStart=touch ${poweredOffFile}`),
    },
  });
  await systemctl('start', 'dbus.socket', 'dbus.service', 'systemd-logind.service');
  const call = [
    '--system',
    '--print-reply',
    '--dest=org.freedesktop.login1',
    '/org/freedesktop/login1',
  ];
  return {
    poweredOffFile,
    powerOff: () =>
      runOk(scope, program('dbus-send'), [
        ...call,
        'org.freedesktop.login1.Manager.PowerOff',
        'boolean:false',
      ]),
    locks: () => runOk(scope, program('systemd-inhibit'), ['--list', '--no-pager']),
  };
}
