// The project's own ESLint rules.
import path from 'node:path';

/**
 * For Node 20, esbuild (and so tsx) keeps the error of a `using` block in a variable that it never
 * clears. In a loop that catches the error, every later pass then throws it again.
 */
const noUsingInRetryLoop = {
  create: (context) => ({
    'VariableDeclaration[kind=/using$/]'(declaration) {
      let caught = false;
      for (let node = declaration; node && !/Function/.test(node.type); node = node.parent) {
        caught ||= node.type === 'TryStatement';
        if (caught && /^(For|While|DoWhile)/.test(node.type)) {
          const message = 'Move this `using` into a function: in a loop, its error would stick.';
          return context.report({ node: declaration, message });
        }
      }
    },
  }),
};

/** Calls `check` with each module that a file names, however it does. */
function onEachImport(check) {
  const visit = (node) => {
    if (typeof node.source?.value === 'string') check(node, node.source.value);
  };
  return {
    ImportDeclaration: visit,
    ImportExpression: visit,
    ExportAllDeclaration: visit,
    ExportNamedDeclaration: visit,
  };
}

const WORLD_MODULE =
  /^(@caulk\/env\/real$|(node:)?(child_process|dns|fs|os|perf_hooks|timers|worker_threads)($|\/))/;
const WORLD_EXPORTS = new Map([
  ['@caulk/grpc', /^(connect|serve|socketAnswers|socketIncarnation)$/],
  ['@caulk/scope', /^systemClock$/],
  ['node:crypto', /^(random|subtle|webcrypto)/],
]);
const WORLD_READS = [
  'MemberExpression[object.name="Date"][property.name="now"]',
  'MemberExpression[object.name="performance"]',
  'MemberExpression[object.name="Math"][property.name="random"]',
  'MemberExpression[object.name="process"][property.name=/^(hrtime|uptime)$/]',
  'MemberExpression[object.name="AbortSignal"][property.name="timeout"]',
  ':matches(NewExpression, CallExpression)[callee.name="Date"][arguments.length=0]',
  'CallExpression[callee.name="setImmediate"]',
];

const throughEnv = {
  create(context) {
    const report = (node) =>
      context.report({ node, message: 'Go through Env, so that the simulation can replace it.' });
    return {
      ...onEachImport((node, source) => {
        const named = (node.specifiers ?? []).map(({ imported }) => imported?.name ?? '');
        const isDoor = (name) => WORLD_EXPORTS.get(source)?.test(name);
        if (WORLD_MODULE.test(source) || named.some(isDoor)) report(node);
      }),
      [WORLD_READS.join(', ')]: report,
    };
  },
};

const namedWait = {
  create: (context) => ({
    'CallExpression[callee.property.name=/^(wait|sleep)$/] > Identifier[name="Infinity"]'(node) {
      context.report({ node, message: 'Give the wait a deadline, or say NO_DEADLINE.' });
    },
  }),
};

/** The options are the folders of `src`, from the top down. Its own files are above them all. */
const layers = {
  meta: { schema: { type: 'array', items: { type: 'string' } } },
  create(context) {
    const folderOf = (file) => /.*\/src\/([^/]+)\//.exec(file)?.[1];
    const own = folderOf(context.filename);
    return onEachImport((node, source) => {
      if (!own || !source.startsWith('.')) return;
      const other = folderOf(path.resolve(path.dirname(context.filename), source));
      const [from, to] = [own, other].map((folder) => context.options.indexOf(folder));
      if (from >= 0 && to >= from) return;
      const message = `${own}/ may not import ${source}: imports run down ${context.options.join(' > ')}.`;
      context.report({ node, message });
    });
  },
};

export default {
  rules: {
    'no-using-in-retry-loop': noUsingInRetryLoop,
    'through-env': throughEnv,
    'named-wait': namedWait,
    layers,
  },
};
