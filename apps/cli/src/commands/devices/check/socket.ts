import { resolve, sep } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { hasStatus, socketIncarnation, status } from '@caulk/grpc';
import {
  beginHandshake,
  checkDriverName,
  chooseCsiVersion,
  chooseDraVersion,
  DevicePluginConnection,
  getCsiNodeInfo,
  type Handshake,
  keepDraChannel,
  resolveAdvertisedEndpoint,
  unknownTypeError,
} from '@caulk/plugin-client';
import { messageOf, type Scope } from '@caulk/scope';
import type { DriverOrder } from './driver-flags.js';
import {
  checkConnection,
  checkDevices,
  checkIdentity,
  type CheckOptions,
  describeList,
  readList,
  timeoutsOf,
} from './device-plugin.js';
import { type Report, untilFailure } from './report.js';

/**
 * Does with one socket what a host does, twice over. It never tells the plugin no, as a CSI
 * registrar that serves a live node would exit. With an order, a driver's whole life follows.
 */
export async function checkSocket(
  scope: Scope,
  report: Report,
  given: string,
  options: CheckOptions,
  order?: DriverOrder,
): Promise<void> {
  const socket = resolve(given);
  await untilFailure(async () => {
    await using first = scope.child('first-connection');
    const handshake = await shakeHands(first, report, socket, options, order);
    if (!handshake && !report.passed) return;
    const { type = order?.type ?? 'DevicePlugin', endpoint: advertised = '' } =
      handshake?.info ?? {};
    if (order && order.type !== type) {
      const flags = order.type === 'CSIPlugin' ? '--volume-handle and --inline are' : '--claim is';
      report.add('type', 'fail', `${flags} for a ${order.type}: check the socket's path`);
      return;
    }
    if (handshake) await checkInfo(report, handshake.info);
    const endpoint = await report.must(
      'endpoint',
      () => resolveAdvertisedEndpoint(socket, advertised),
      String,
    );
    const notify = async (): Promise<void> => {
      if (handshake)
        await report.must('notify', handshake.notify, () => 'it took the news of its registration');
    };
    if (type === 'DevicePlugin') {
      const plugin = await checkConnection(first, report, endpoint, options);
      await notify();
      await checkDevices(first, report, plugin, options);
    } else {
      await report.must('register', () => registerDriver(first, type, endpoint, options), String);
      await notify();
    }
    await first.close();

    const again = async (): Promise<string> => {
      const second =
        handshake && (await beginHandshake(scope, realEnv, socket, timeoutsOf(options)));
      const plugin =
        type === 'DevicePlugin' &&
        (await DevicePluginConnection.open(scope, realEnv, endpoint, timeoutsOf(options)));
      const seen = plugin || (await registerDriver(scope, type, endpoint, options));
      await second?.notify();
      return typeof seen === 'string' ? seen : describeList(await readList(scope, seen, options));
    };
    const mend = 'a host that restarts dials again, so keep serving after it hangs up';
    const explained = (): Promise<string> =>
      again().catch((cause: unknown) => {
        throw new Error(`${messageOf(cause)} (${mend})`, { cause });
      });
    await report.must('reconnect', explained, String);
    if (order) await checkLife(scope, report, endpoint, handshake?.info, order, options);
  });
}

async function checkLife(
  scope: Scope,
  report: Report,
  endpoint: string,
  info: Handshake['info'] | undefined,
  order: DriverOrder,
  { timeoutMs }: CheckOptions,
): Promise<void> {
  if (order.type === 'CSIPlugin') {
    const { checkVolume } = await import('./csi.js');
    return checkVolume(scope, report, { endpoint, name: info?.name }, order, timeoutMs);
  }
  const { checkClaim } = await import('./dra.js');
  const versions = info?.supportedVersions;
  const version = versions ? chooseDraVersion(versions) : 'v1.DRAPlugin';
  const offersHealth = versions?.some((each) => each.endsWith('.DRAResourceHealth'));
  return checkClaim(scope, report, { endpoint, version, offersHealth }, order, timeoutMs);
}

/** Undefined if it failed, or if this is a driver's own socket or that of a plugin that calls Register. */
async function shakeHands(
  scope: Scope,
  report: Report,
  socket: string,
  options: CheckOptions,
  order: DriverOrder | undefined,
): Promise<Handshake | undefined> {
  try {
    if (!socketIncarnation(socket))
      throw new Error(`${socket} is not a socket: start the plugin, or check the path`);
    const handshake = await beginHandshake(scope, realEnv, socket, timeoutsOf(options));
    report.add('handshake', 'pass', `it is a ${handshake.info.type}`);
    return handshake;
  } catch (error) {
    const unserved = hasStatus((error as Error).cause, status.UNIMPLEMENTED);
    if (!unserved) {
      report.add('handshake', 'fail', messageOf(error));
    } else if (socket.split(sep).includes('plugins_registry')) {
      report.add(
        'handshake',
        'fail',
        'it has no GetInfo: serve pluginregistration.Registration on this socket',
      );
    } else if (order) {
      report.add('handshake', 'skip', "it has no GetInfo, so this must be the driver's own socket");
    } else {
      report.add(
        'handshake',
        'skip',
        'it has no GetInfo, so it must call Register: use --dir to check that and its name',
      );
    }
    return undefined;
  }
}

async function checkInfo(
  report: Report,
  { type, name, supportedVersions }: Handshake['info'],
): Promise<void> {
  if (type === 'DevicePlugin') return checkIdentity(report, name, supportedVersions);
  const choose = new Map([
    ['CSIPlugin', chooseCsiVersion],
    ['DRAPlugin', chooseDraVersion],
  ]).get(type);
  if (!choose)
    return report.must('type', () => Promise.reject<undefined>(unknownTypeError(type)), String);
  await report.must('version', () => choose(supportedVersions), String);
  await report.must(
    'name',
    () => checkDriverName(name),
    () => name,
  );
}

async function registerDriver(
  scope: Scope,
  type: string,
  endpoint: string,
  options: CheckOptions,
): Promise<string> {
  if (type === 'CSIPlugin') {
    return `its node ID is ${(await getCsiNodeInfo(scope, realEnv, endpoint, timeoutsOf(options))).nodeId}`;
  }
  const connected = new Promise((resolveConnected) =>
    keepDraChannel(scope, realEnv, endpoint, resolveConnected),
  );
  await scope.wait(connected, options.timeoutMs).catch((cause: unknown) => {
    throw new Error(`no gRPC server answered at ${endpoint}: serve the DRA service there`, {
      cause,
    });
  });
  return 'its service socket answers';
}
