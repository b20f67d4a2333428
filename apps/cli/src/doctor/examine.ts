import { realEnv } from '@caulk/env/real';
import { checkNodeRequirements } from '@caulk/node';
import { messageOf, type Scope } from '@caulk/scope';
import {
  apiAddressOf,
  type Config,
  loadConfig,
  type LoadedConfig,
  refuseLiveKubelet,
} from '@caulk/service';
import { connectToAgent } from '../commands/command.js';
import { fail, type Finding, ok, type Verdict, warn } from './finding.js';
import {
  checkCgroups,
  checkInotify,
  checkKubeconfig,
  checkManifests,
  checkProgram,
  checkRootDir,
  checkSystem,
} from './machine.js';
import { checkBroker, checkPort, checkRuntime } from './peers.js';

type Check = (scope: Scope) => Verdict | Promise<Verdict>;

/** Checks what `caulk up` with these flags would need. It changes nothing. */
export async function examine(parent: Scope, args: string[]): Promise<Finding[]> {
  let loaded: LoadedConfig;
  try {
    loaded = loadConfig(args, process.env);
  } catch (error) {
    return [{ check: 'config', ...fail(messageOf(error)) }];
  }
  const { config, warnings } = loaded;
  const verdicts = warnings.length > 0 ? warnings.map(warn) : [ok('every setting is valid')];
  const findings = verdicts.map((verdict) => ({ check: 'config', ...verdict }));

  const running = await connectToAgent(parent, config).then(Boolean, () => false);
  const checks = { ...basicChecks(config), ...(running ? RUNNING : startChecks(config)) };
  for (const [check, run] of Object.entries(checks)) {
    await using scope = parent.child('check', check);
    try {
      findings.push({ check, ...(await run(scope)) });
    } catch (error) {
      findings.push({ check, ...fail(messageOf(error)) });
    }
  }
  return findings;
}

function basicChecks(config: Config): Record<string, Check> {
  const { nats, nodeName, kubeconfig } = config;
  return {
    system: checkSystem,
    ...(process.platform === 'linux' && {
      flock: () => checkProgram('flock', 'install util-linux'),
      mount: () => checkProgram('mount', 'install the mount package, or util-linux'),
      cgroups: () => checkCgroups(realEnv, config),
      inotify: () => checkInotify(realEnv),
      kernel: () => {
        checkNodeRequirements(realEnv, config);
        return ok('it is as the settings demand');
      },
    }),
    ...(nats !== undefined && { broker: (scope) => checkBroker(scope, nats, nodeName) }),
    ...(kubeconfig !== undefined && {
      kubeconfig: () => checkKubeconfig(kubeconfig, config.bootstrapKubeconfig),
    }),
    ...(config.imageCredentialProviderConfig && {
      'credential providers': async () => {
        const { readCredentialProviders } = await import('@caulk/node/credential-providers');
        return ok(
          (await readCredentialProviders(realEnv.disk, config)).map(({ name }) => name).join(', '),
        );
      },
    }),
    'root directory': () => checkRootDir(realEnv, config),
    manifests: () => checkManifests(config),
    runtime: (scope) => checkRuntime(scope, config),
  };
}

const RUNNING: Record<string, Check> = {
  agent: () => ok('it is running, so its ports were not checked: see `caulk status`'),
};

function startChecks(config: Config): Record<string, Check> {
  return {
    ...(config.nats === undefined && {
      broker: () =>
        checkProgram(config.natsServer, 'install the nats-server package, or set --nats'),
    }),
    kubelet: async (scope) => {
      await refuseLiveKubelet(scope, config.rootDir);
      return ok(`none is running in ${config.rootDir}`);
    },
    'API port': (scope) =>
      checkPort(
        scope,
        { host: apiAddressOf(config), port: config.port },
        { host: '--address', port: '--port' },
      ),
    ...(config.healthzPort !== 0 && {
      'health port': (scope) =>
        checkPort(
          scope,
          { host: config.healthzBindAddress, port: config.healthzPort },
          { host: '--healthz-bind-address', port: '--healthz-port' },
        ),
    }),
  };
}
