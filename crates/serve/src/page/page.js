// Recognised text and the server's messages only ever become text nodes.

const [picker, dropZone, signIn, token, status, error, pages, template] =
  ["file", "drop", "sign-in", "token", "status", "error", "pages", "page"].map((id) => document.getElementById(id));

let lastFile = null;
let running = null;

function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("the browser could not open it"));
    reader.readAsDataURL(file);
  });
}

async function ask(file, signal) {
  const headers = { "Content-Type": "application/json" };
  if (token.value) headers.Authorization = `Bearer ${token.value}`;
  const body = JSON.stringify({ file: file.size ? await dataUrl(file) : "", visualize: true });
  const response = await fetch("ocr", { method: "POST", headers, body, signal }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  signIn.hidden = response.status !== 401;
  if (response.status === 401) {
    token.focus();
    throw new Error(token.value ? "the token is wrong" : "this server needs its token");
  }
  const reply = await response.json().catch(() => ({}));
  if (!reply.result) throw new Error(reply.errorMsg ?? `the server answered with status ${response.status}`);
  return reply.result.ocrResults;
}

async function drawPage({ prunedResult: found, docPreprocessingImage, inputImage }, index) {
  const section = template.content.cloneNode(true);
  const [heading, svg, list] = ["h2", "svg", "ol"].map((name) => section.querySelector(name));
  // The boxes refer to the page as it was straightened.
  const picture = new Image();
  picture.src = `data:image/jpeg;base64,${docPreprocessingImage ?? inputImage}`;
  await picture.decode();
  heading.textContent = `Page ${index + 1}: ${counted(found.rec_texts.length, "line")}`;
  svg.setAttribute("viewBox", `0 0 ${picture.naturalWidth} ${picture.naturalHeight}`);
  svg.setAttribute("aria-label", `Page ${index + 1}, with a box around each line`);
  svg.firstElementChild.setAttribute("href", picture.src);

  found.rec_texts.forEach((text, line) => {
    const box = svg.appendChild(document.createElementNS(svg.namespaceURI, "polygon"));
    box.setAttribute("points", found.rec_polys[line].join(" "));
    const item = list.appendChild(document.createElement("li"));
    item.textContent = text;
    item.dir = "auto";
    item.dataset.score = found.rec_scores[line].toFixed(2);
    item.tabIndex = line === 0 ? 0 : -1;
    const choose = (isChosen) => [box, item].forEach((part) => part.classList.toggle("chosen", isChosen));
    item.onfocus = item.onpointerenter = box.onpointerenter = () => choose(true);
    item.onblur = item.onpointerleave = box.onpointerleave = () => choose(document.activeElement === item);
    box.onclick = () => item.focus();
  });
  // Tab goes from page to page, and the arrows from line to line.
  list.onkeydown = (event) => {
    const next = { ArrowDown: event.target.nextElementSibling, ArrowUp: event.target.previousElementSibling }[event.key];
    if (next) {
      event.preventDefault();
      next.focus();
    }
  };
  return section;
}

async function read(file) {
  if (!file) return;
  // Leaving the earlier request also ends its work on the server.
  running?.abort();
  const { signal } = (running = new AbortController());
  lastFile = file;
  error.textContent = "";
  status.textContent = `Reading ${file.name}…`;
  pages.replaceChildren();
  try {
    const start = performance.now();
    const results = await ask(file, signal);
    const milliseconds = Math.round(performance.now() - start);
    const sections = await Promise.all(results.map(drawPage));
    if (signal.aborted) return;
    pages.replaceChildren(...sections);
    status.textContent = `Read ${counted(results.length, "page")} of ${file.name} in ${milliseconds} ms.`;
  } catch (failure) {
    if (signal.aborted) return;
    status.textContent = "";
    error.textContent = `Cannot read ${file.name}: ${failure.message}.`;
  }
}

picker.onchange = () => {
  read(picker.files[0]);
  // So that choosing the same file again counts as a change.
  picker.value = "";
};
signIn.onsubmit = (event) => {
  event.preventDefault();
  read(lastFile);
};
document.onpaste = (event) => read(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  dropZone.classList.add("over");
};
document.ondragleave = () => dropZone.classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  dropZone.classList.remove("over");
  read(event.dataTransfer.files[0]);
};
