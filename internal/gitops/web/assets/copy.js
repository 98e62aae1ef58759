// Makes a command's button copy it. The buttons show only where this runs.
document.documentElement.classList.add("scripted");

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".command button")) {
    return;
  }
  getSelection().selectAllChildren(target.previousElementSibling);
  // Unlike navigator.clipboard, this works over plain HTTP too. If it fails, the command is at least selected.
  if (document.execCommand("copy")) {
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 2000);
  }
});
