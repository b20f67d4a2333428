import { type Bus, connectBus } from '@caulk/bus';
import { busNamespace } from '@caulk/contracts';
import { realEnv } from '@caulk/env/real';
import type { Scope } from '@caulk/scope';
import { busAddressFile } from '@caulk/service';
import { ROOT_DIR } from './contender.js';

/** Joins Caulk's bus as the `caulk` command does. */
export async function joinAgentBus(scope: Scope): Promise<Bus> {
  const address = await busAddressFile(realEnv, ROOT_DIR).read();
  if (!address) throw new Error(`no agent is running in ${ROOT_DIR}`);
  const { url, nodeName } = address;
  return connectBus(scope, { url, name: 'cli', namespace: busNamespace(nodeName) });
}
