import { realEnv } from '@caulk/env/real';
import { quote, step } from '@caulk/plugin-client';
import {
  NodeServiceCapability_RPC_Type as Capability,
  IdentityClient,
  NodeClient,
} from '@caulk/proto/csi';
import type { Scope } from '@caulk/scope';
import type { Report } from './report.js';

const PROBE_PAUSE_MS = 200;
const DRIVER_NAME = /^[A-Za-z0-9]([-.\w]{0,61}[A-Za-z0-9])?$/;

export interface CsiDriver {
  endpoint: string;
  /** The name in its registration, if it has one. */
  name: string | undefined;
}

/** Asks the driver what it is and can do, which changes nothing. */
export async function checkCsiIdentity(
  scope: Scope,
  report: Report,
  { endpoint, name: registered }: CsiDriver,
  timeoutMs: number,
): Promise<{ name: string; capabilities: Capability[] }> {
  await using identity = realEnv.sockets.connect(scope, IdentityClient, endpoint);
  await using node = realEnv.sockets.connect(scope, NodeClient, endpoint);
  const limit = { timeoutMs };

  const identify = async (): Promise<{ name: string; vendorVersion: string }> => {
    const info = await step('GetPluginInfo', timeoutMs, identity.call('getPluginInfo', {}, limit));
    if (!DRIVER_NAME.test(info.name)) {
      throw new Error(
        `the name ${quote(info.name)} is invalid: use 1 to 63 of A-Z a-z 0-9 . _ - with a letter or digit at both ends`,
      );
    }
    if (info.name !== (registered ?? info.name)) {
      throw new Error(`GetPluginInfo says ${quote(info.name)}: give the name that it registers`);
    }
    const asked = identity.call('getPluginCapabilities', {}, limit);
    await step('GetPluginCapabilities', timeoutMs, asked);
    return info;
  };
  const { name } = await report.must(
    'identity',
    identify,
    (info) => `${info.name}, version ${quote(info.vendorVersion)}`,
  );

  const untilReady = async (): Promise<string> => {
    const deadline = scope.clock.monotonic() + timeoutMs;
    // No `ready` in the answer means ready.
    while ((await step('Probe', timeoutMs, identity.call('probe', {}, limit))).ready === false) {
      if (scope.clock.monotonic() > deadline) {
        throw new Error(`it is not ready after ${timeoutMs} ms: see its log, or raise --timeout`);
      }
      await scope.sleep(PROBE_PAUSE_MS);
    }
    return 'it is ready';
  };
  await report.must('probe', untilReady, String);

  const readCapabilities = async (): Promise<Capability[]> => {
    const asked = node.call('nodeGetCapabilities', {}, limit);
    const { capabilities } = await step('NodeGetCapabilities', timeoutMs, asked);
    return capabilities.flatMap(({ rpc }) => rpc?.type ?? []).filter((type) => type in Capability);
  };
  const capabilities = await report.must(
    'offers',
    readCapabilities,
    (all) => all.map((type) => Capability[type]).join(', ') || 'no optional call',
  );
  return { name, capabilities };
}
