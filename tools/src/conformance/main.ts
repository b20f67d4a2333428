// usage: npm run conformance -- --e2e-test PATH [--images ARCHIVE] [--agents caulk,kubelet]
//                               [--set NAME] [--focus PATTERN] [--parallel N]
import { existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import type { Scope } from '@caulk/scope';
import { ExitCode, runProcess } from '@caulk/service';
import { inTurns } from '../bench/driver/in-turns.js';
import { prepareLab, RESULTS_DIR } from '../bench/driver/launch.js';
import { chosen } from '../bench/driver/options.js';
import { CONTROL_PLANE_PROGRAMS, GATES_OFF_BY_DEFAULT } from '../lab/cluster/index.js';
import { tempDir } from '../lab/temp-dir.js';
import { REPOSITORY } from '../repository.js';
import { currentSandbox } from '../sandbox/command.js';
import { type AgentName, AGENTS, startCluster } from './cluster.js';
import { pullImages } from './images.js';
import { detachLoopDevices } from './loop-devices.js';
import { replaceTmp } from './private-tmp.js';
import { isChosen, SET_NAMES, type SetName } from './specs.js';
import { isWatching, Suite } from './suite.js';
import { type Result, summarize } from './summary.js';

interface Options {
  e2eTest: string;
  images: string | undefined;
  agents: AgentName[];
  set: SetName | undefined;
  focus: RegExp | undefined;
  parallel: number;
}

const directoryOf = (agent: AgentName): string => join(RESULTS_DIR, 'conformance', agent);
const resultsOf = (agent: AgentName): string => join(directoryOf(agent), 'results.json');

/** npm runs a script in the repository's root, and says where the user was. */
function fileAt(flag: string, given: string): string {
  const path = resolve(process.env.INIT_CWD ?? '.', given);
  if (statSync(path, { throwIfNoEntry: false })?.isFile()) return path;
  throw new Error(`there is no file ${path}: check --${flag}`);
}

function readOptions(): Options {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({
    options: {
      'e2e-test': text,
      images: text,
      agents: text,
      set: text,
      focus: text,
      parallel: text,
    },
  });
  if (values['e2e-test'] === undefined) {
    throw new Error(
      'give --e2e-test the path of e2e.test, which is in kubernetes-test-linux-ARCH.tar.gz of a Kubernetes 1.34 release',
    );
  }
  const parallel = Number(values.parallel ?? 6);
  if (!Number.isInteger(parallel) || parallel < 1) {
    throw new Error('--parallel must be a whole number of 1 or more');
  }
  const set = SET_NAMES.find((name) => name === values.set);
  if (values.set !== undefined && !set)
    throw new Error(`--set must be one of ${SET_NAMES.join(', ')}`);
  return {
    set,
    e2eTest: fileAt('e2e-test', values['e2e-test']),
    images: values.images && fileAt('images', values.images),
    agents: chosen('agents', values.agents ?? 'caulk', AGENTS),
    focus: values.focus === undefined ? undefined : new RegExp(values.focus),
    parallel,
  };
}

async function testAgent(
  scope: Scope,
  name: AgentName,
  images: string,
  { e2eTest, set, focus, parallel }: Options,
): Promise<void> {
  const { CAULK_NODE_TMP: tmp, CAULK_TEST_DIR: lab, PATH = '' } = process.env;
  if (!tmp || !lab) throw new Error('run this outside a sandbox: it makes its own');
  const needed = [REPOSITORY, lab, e2eTest, images, process.execPath, ...PATH.split(delimiter)];
  await replaceTmp(scope, tmp, needed.filter(existsSync));
  const directory = directoryOf(name);
  rmSync(directory, { recursive: true, force: true });
  mkdirSync(directory, { recursive: true });
  console.error(`${name}: starting a cluster`);
  const { plane, agent } = await startCluster(
    scope,
    name,
    images,
    set === 'gated' ? GATES_OFF_BY_DEFAULT : [],
  );
  scope.defer(() => writeFileSync(join(directory, 'agent.log'), agent.output()));
  const suite = new Suite(e2eTest, plane.adminKubeconfig);
  const tests = (await suite.list(scope)).filter((test) => isChosen(test, focus, set));
  if (tests.length === 0) throw new Error("no test's name matches: check --focus");

  const results: Result[] = [];
  const runOne = async (test: string): Promise<void> => {
    const result = await suite.run(scope, test, join(directory, `${tests.indexOf(test) + 1}.log`));
    results.push(result);
    console.error(`${name} ${results.length}/${tests.length} ${result.outcome}: ${test}`);
  };
  const serial = tests.filter((test) => test.includes('[Serial]'));
  // Those that only watch cost little, so they have places of their own.
  await Promise.all(
    [true, false].map((watching) =>
      inTurns(
        tests.filter((test) => isWatching(test) === watching && !serial.includes(test)),
        parallel,
        runOne,
      ),
    ),
  );
  await inTurns(serial, 1, runOne);
  writeFileSync(resultsOf(name), `${JSON.stringify(results, null, 2)}\n`);
}

/** Gives each agent a sandbox of its own. */
async function testAll(scope: Scope, { agents, ...options }: Options): Promise<void> {
  const relaunch = await prepareLab(scope, CONTROL_PLANE_PROGRAMS);
  const images = options.images ?? join(tempDir(scope), 'images.tar');
  const step = async (args: string[], network?: 'host'): Promise<void> => {
    const code = await relaunch([...process.argv.slice(2), ...args], network);
    if (code !== 0) throw new ExitCode(code);
  };
  if (options.images === undefined) {
    writeFileSync(images, '');
    await step(['--images', images], 'host');
  }
  const results = new Map<AgentName, Result[]>();
  for (const agent of agents) {
    await using run = scope.child('agent', agent);
    const tmp = (process.env.CAULK_NODE_TMP = tempDir(run));
    // They are the whole machine's, so a test that is cut off leaves its own behind.
    run.defer(() => {
      const released = detachLoopDevices(tmp);
      if (released.length > 0) console.error(`${agent}: detached ${released.join(', ')}`);
    });
    await step(['--images', images, '--agents', agent]);
    results.set(agent, JSON.parse(readFileSync(resultsOf(agent), 'utf8')) as Result[]);
  }
  console.log(`\n${summarize(results).join('\n')}`);
  if ([...results.values()].flat().some(({ outcome }) => outcome === 'failed')) {
    throw new ExitCode(1);
  }
}

await runProcess('conformance', (scope) => {
  const options = readOptions();
  const { e2eTest, images, agents } = options;
  const [sandbox, agent] = [currentSandbox(), agents[0]];
  if (!sandbox || !images || !agent) return testAll(scope, options);
  return sandbox === 'host'
    ? pullImages(scope, e2eTest, images)
    : testAgent(scope, agent, images, options);
});
